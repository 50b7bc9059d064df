"""Joint training, the usual upper reference."""

from typing import Literal

import numpy as np

from fscil_lab.datasets.protocol import by_class
from fscil_lab.methods.building import build_network
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.methods.later_sessions import LaterSession
from fscil_lab.methods.method import Method


class Joint(Incremental, Method):
    """The reference that forgets nothing: each session trains afresh on all images so far."""

    name = "joint"
    title = "Joint"
    keeps = "images"
    capturable = True

    new_images: Literal["all", "shots"] = "all"
    """`all` of each new class's training images show what a few shots cost. Its `shots` alone are
    repeated to the size of a base class, or the new classes would drown."""

    def train_session(self, session: LaterSession) -> None:
        benchmark, base = session.benchmark, session.benchmark.protocol.base
        classes = base + len(session.all_shots)
        if self.new_images == "all":
            pools = by_class(benchmark.pool, benchmark.labels, classes)[base:]
            new = [rows[: self.train_images or None] for rows in pools]
        else:
            new = [np.resize(rows, len(benchmark.base) // base) for rows in session.all_shots]
        session.network = build_network(self, classes)
        session.fit(self, np.concatenate([benchmark.base, *new]))

    def kept_bytes(self, session: LaterSession) -> int:
        images = session.shots.shape[1]
        if self.new_images == "all":
            images = min(session.benchmark.most_shots, self.train_images or 10**9)
        return images * 3 * self.stored_size**2

    @property
    def label(self) -> str:
        return f"{self.title}, {'all images' if self.new_images == 'all' else 'balanced shots'}"
