"""Taking an `Incremental` method through the sessions after the first."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab.features.extract import extract, mirror_mean
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner
from fscil_lab.methods.method import Method
from fscil_lab.training.network import Network
from fscil_lab.training.trainer import Trainer, seeded


class LaterSession(Learner):
    """What `Incremental.train_session` is given. Images are named by their rows in `benchmark`.

    Attributes:
        number: the session's, from 1.
        shots: (N, K) rows of its N new classes.
        all_shots: the same for all the new classes so far.
        network: as the session before left it. Change it, or replace it.
        benchmark: the run's.
        base: the base classes' features by session 0's encoder, and their statistics.
    """

    label = "trained classifier"

    def __init__(self, method: Any, network: Network, features: Features, trainer: Trainer) -> None:
        self._method, self._first, self._trainer = method, network, trainer
        self.benchmark, self.base, self._mirror = features.benchmark, features.base, features.mirror
        self.restart()

    def fit(self, method: Method, rows: np.ndarray) -> None:
        """Train `network` on some rows, by a method's hooks and settings. It resumes too."""
        self._trainer.fit(self.network, method, self.benchmark, rows, self.number)

    def encode(self, rows: np.ndarray) -> Tensor:
        """(N, d) by the network as it is now, which no cache holds."""
        images, device = self.benchmark.images, self._trainer.runtime.device
        encode = partial(extract, self.network.encoder, images, rows, device)
        return mirror_mean(encode, self._mirror)[:, 0]

    def restart(self) -> None:
        self.network, self.number = deepcopy(self._first), 0
        self.shots = self.all_shots = self.benchmark.shots[:0]

    def learn(self, shots: np.ndarray) -> None:
        self.all_shots = np.concatenate([self.all_shots, shots]) if self.number else shots
        self.shots, self.number = shots, self.number + 1
        with seeded(self._trainer.seed + self.number):
            self._method.train_session(self)

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> Tensor:
        return self._method.classify(self.network, self.encode(rows))


def tuning(method: Method, optimizer: str, lr: float, epochs: int, **settings: Any) -> Method:
    """A method's settings for a few more epochs, at full size and at one rate for all its parts."""
    encoder_lr = 0 if method.encoder_lr == 0 else None  # a frozen encoder stays frozen
    rates = {"optimizer": optimizer, "lr": lr, "encoder_lr": encoder_lr}
    return method.replace(**rates, epochs=epochs, size_schedule=(), **settings)
