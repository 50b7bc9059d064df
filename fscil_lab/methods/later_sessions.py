"""Taking an `Incremental` method through the sessions after the first."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import storage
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

    def __init__(
        self,
        method: Any,
        network: Network,
        features: Features,
        trainer: Trainer,
        trained: dict[str, Tensor] | None = None,
    ) -> None:
        self._method, self._first, self._trainer = method, network, trainer
        self.label = method.classifies_by
        self._trained = {} if trained is None else trained
        self.benchmark, self.base, self._mirror = features.benchmark, features.base, features.mirror
        self.restart()

    def fit(self, method: Method, rows: np.ndarray) -> None:
        """Train `network` on some rows, by a method's hooks and settings. It resumes too.

        What it changes is stored with the run, so the same shots never train twice.
        """
        self._fits += 1
        shots = self.benchmark.images.fingerprint(self.all_shots.ravel())
        key = storage.digest(shots, self.all_shots.shape, self.number, self._fits) + "."
        stored = {k.removeprefix(key): t for k, t in self._trained.items() if k.startswith(key)}
        if stored:
            self.network.eval().load_state_dict(stored, strict=False)
            return
        before = deepcopy(self.network.state_dict())
        self._trainer.fit(self.network, method, self.benchmark, rows, self.number)
        if np.array_equal(self.all_shots, self.benchmark.shots[: len(self.all_shots)]):
            state = self.network.state_dict().items()
            changed = {k: t for k, t in state if not (k in before and t.equal(before[k]))}
            self._trained |= {key + name: t.clone() for name, t in changed.items()}

    def memory(self) -> tuple[str, int | None]:
        """What the method keeps of earlier classes, and the bytes for each new one."""
        return self._method.keeps, self._method.kept_bytes(self)

    def encode(self, rows: np.ndarray) -> Tensor:
        """(N, d) by the network as it is now, which no cache holds."""
        images, device = self.benchmark.images, self._trainer.runtime.device
        encode = partial(extract, self.network.encoder, images, rows, device)
        return mirror_mean(encode, self._mirror)[:, 0]

    def restart(self) -> None:
        self.network, self.number = deepcopy(self._first), 0
        self.shots = self.all_shots = self.benchmark.shots[:0]
        self._fits = 0
        with seeded(self._trainer.seed):
            self._method.start_sessions(self)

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
