"""Joint training, the upper bound: at each session, train afresh on everything seen so far."""

from typing import Literal

import numpy as np

from fscil_lab.data.protocol import by_class
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner
from fscil_lab.methods.method import Method
from fscil_lab.methods.retraining import Retrainer
from fscil_lab.training.recipe import Network
from fscil_lab.training.trainer import Trainer


class Joint(Method):
    name = "joint"
    title = "Joint"
    capturable = True

    new_images: Literal["all", "shots"] = "all"
    """`all` of each new class's training images give the true ceiling. Its `shots` alone are
    repeated to the size of a base class, or the new classes would drown."""

    @property
    def label(self) -> str:
        return f"{self.title}, {'all images' if self.new_images == 'all' else 'balanced shots'}"

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return JointTrainer(self, network, features, trainer)


class JointTrainer(Retrainer):
    method: Joint

    def train_session(self, shots: np.ndarray) -> None:
        benchmark, method, base = self.benchmark, self.method, self.benchmark.protocol.base
        classes = base + sum(map(len, self.shots))
        if method.new_images == "all":
            pools = by_class(benchmark.pool, benchmark.labels, classes)[base:]
            new = [rows[: method.train_images or None] for rows in pools]
        else:
            new = [
                np.resize(rows, len(benchmark.base) // base) for rows in np.concatenate(self.shots)
            ]
        self.network = method.build(method.build_encoder(), classes, None)
        self.fit(method, np.concatenate([benchmark.base, *new]))
