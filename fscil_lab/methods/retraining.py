"""What methods share that keep training after session 0."""

from abc import abstractmethod
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fscil_lab.features.extract import extract, mirror_mean
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner
from fscil_lab.methods.method import Method
from fscil_lab.training.recipe import Network, Recipe
from fscil_lab.training.trainer import Trainer, seeded


def widen(layer: nn.Module, outputs: int) -> None:
    """Give a classifier more outputs, drawn as a new linear layer's are."""
    fresh = nn.Linear(layer.get_parameter("weight").shape[1], outputs)
    for name, old in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(torch.cat([old, fresh.get_parameter(name)]).detach()))


class Retrainer(Learner):
    """Classifies with its network's own classifier. A subclass says how a session changes it."""

    label = "trained classifier"

    def __init__(
        self, method: Method, network: Network, features: Features, trainer: Trainer
    ) -> None:
        self.method, self.first, self.features, self.trainer = method, network, features, trainer
        self.benchmark = features.benchmark
        self.restart()

    def restart(self) -> None:
        self.network = deepcopy(self.first)
        self.shots: list[np.ndarray] = []

    def learn(self, shots: np.ndarray) -> None:
        self.shots.append(shots)
        with seeded(self.trainer.seed + len(self.shots)):
            self.train_session(shots)

    @abstractmethod
    def train_session(self, shots: np.ndarray) -> None: ...

    def fit(self, recipe: Recipe, rows: np.ndarray) -> None:
        self.trainer.fit(
            self.network, recipe, self.benchmark, rows, self.method.title, len(self.shots)
        )

    def encode(self, rows: np.ndarray) -> Tensor:
        """(N, d) by the network as it is now, which no cache holds."""
        images, device = self.benchmark.images, self.trainer.runtime.device
        encode = partial(extract, self.network.encoder, images, rows, device)
        return mirror_mean(encode, self.features.mirror)[:, 0]

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> Tensor:
        return self.network.classifier(self.encode(rows))
