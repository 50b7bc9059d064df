"""The two verbs that evaluation needs of anything: learn these classes, score these images."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab.features.base_classes import Coordinates
from fscil_lab.features.features import Features
from fscil_lab.heads.head import Head


class Learner(ABC):
    """Starts out knowing the base classes. Images are rows of its benchmark."""

    label: str
    independent = False
    """Whether learning a class leaves the scores of the others as they were."""

    @abstractmethod
    def restart(self) -> None:
        """Go back to the end of session 0."""

    @abstractmethod
    def learn(self, shots: np.ndarray) -> None:
        """Add N classes from (N, K) rows. They take the next N labels."""

    @abstractmethod
    def score(self, rows: np.ndarray) -> Tensor:
        """(len(rows), classes learnt so far)"""

    @abstractmethod
    def memory(self) -> tuple[str, int | None]:
        """What it keeps of earlier classes, and the bytes for each new one."""


class FrozenLearner(Learner):
    """A frozen encoder with a head. It keeps features of the shots, and no image."""

    def __init__(self, features: Features, head: Head) -> None:
        self.features, self.head = features, head
        self.label, self.independent = head.label, head.independent
        self.base: Any = head.prepare(features.base)
        self._asked: tuple[np.ndarray, Tensor] | None = None
        self.restart()

    def restart(self) -> None:
        self.shots: list[Tensor] = []

    def learn(self, shots: np.ndarray) -> None:
        self.shots.append(self.features[shots])

    def memory(self) -> tuple[str, int]:
        _, shots, copies, width = self.shots[-1].shape
        return "features", 4 * self.head.numbers_kept(shots, copies * width)

    def _queries(self, rows: np.ndarray) -> Tensor:
        """Every redraw of the shots asks about the same rows."""
        if not isinstance(self.base, Coordinates):
            return self.features[rows]
        if self._asked is None or not np.array_equal(rows, self._asked[0]):
            self._asked = rows, self.features[rows]
            self.base.hold(self._asked[1])
        return self._asked[1]

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> Tensor:
        queries = self._queries(rows)
        none = queries.new_zeros(0, self.features.benchmark.protocol.shots, *queries.shape[1:])
        return self.head.scores(self.base, torch.cat(self.shots or [none]), queries)
