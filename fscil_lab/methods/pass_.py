"""PASS: Prototype Augmentation and Self-Supervision (Zhu et al., CVPR 2021).

It keeps training, and holds on to old classes with noisy copies of their means and by keeping
features near the previous encoder's. It was made for many-shot sessions.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Positive, Weight
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import cross_entropy, frozen, virtual_labels
from fscil_lab.methods.retraining import Retrainer, widen
from fscil_lab.training.recipe import Batch, Network
from fscil_lab.training.trainer import Trainer

TURNS = 4  # in training only: a test uses each class's 0° output


class Memory(nn.Module):
    """What is kept of earlier sessions: the frozen encoder, class means (C, d), and one radius."""

    means: Tensor

    def __init__(self, encoder: Encoder, means: Tensor, radius: float) -> None:
        super().__init__()
        self.encoder, self.radius = frozen(deepcopy(encoder)), radius
        self.register_buffer("means", means)

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.eval()(images)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Old means plus r·ε, and their classes."""
        device = self.means.device
        classes = torch.randint(len(self.means), (count,)).to(device)
        noise = torch.randn(count, self.means.shape[1]).to(device)
        return self.means[classes] + self.radius * noise, classes


@dataclass
class PASSBatch(Batch):
    old_features: Tensor | None


class PASS(Method):
    name = "pass"
    title = "PASS"

    temperature: Positive = 0.1
    lambda_prototypes: Weight = 10.0
    lambda_kd: Weight = 10.0
    session_epochs: Count = 101
    session_lr: Positive = 1e-3

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        own = {
            "optimizer": "adam",
            "lr": 1e-3,
            "weight_decay": 2e-4,
            "epochs": 101,
            "batch_size": 64,
        }
        own |= {"schedule": "milestones", "milestones": (45, 90), "decay": 0.1}
        return presets.rival_recipe(dataset, own | {"backbone": "resnet18"})

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"lr": 0.01, "session_lr": 0.003, "session_epochs": 2 if preset == "smoke" else 101}

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        return Network(encoder, classifier=nn.Linear(encoder.width, TURNS * classes))

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> PASSBatch:
        images = rotate(views[:, 0], TURNS).flatten(0, 1)
        old = network.memory(images) if hasattr(network, "memory") else None
        return PASSBatch(
            network.encoder(images)[None], virtual_labels(labels, TURNS), epoch, network, old
        )

    def losses(self, batch: PASSBatch) -> dict[str, Tensor]:
        classifier = batch.network.classifier
        terms = {"ce": cross_entropy(classifier(batch.features) / self.temperature, batch.labels)}
        if batch.old_features is not None:
            samples, classes = batch.network.memory.sample(self.batch_size)
            replayed = F.cross_entropy(classifier(samples) / self.temperature, TURNS * classes)
            terms["prototypes"] = self.lambda_prototypes * replayed
            terms["drift"] = self.lambda_kd * (batch.features[0] - batch.old_features).norm()
        return terms

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return PASSTrainer(self, network, features, trainer)


class PASSTrainer(Retrainer):
    method: PASS

    def restart(self) -> None:
        super().restart()
        base = self.features.base
        self.means = base.means[:, 0]
        # r² is the mean over base classes of trace Σ / d.
        squares = (base.features[:, 0] - self.means[base.labels]).square().mean(1)
        variances = torch.bincount(base.labels, squares) / (base.counts - 1).clamp(min=1)
        self.radius = variances.mean().sqrt().item()

    def train_session(self, shots: np.ndarray) -> None:
        method, epochs = self.method, self.method.session_epochs
        self.network.memory = Memory(self.network.encoder, self.means, self.radius)
        widen(self.network.classifier, TURNS * len(shots))
        steps = {"schedule": "milestones", "milestones": (epochs * 45 // 101, epochs * 90 // 101)}
        rates = {"optimizer": "adam", "lr": method.session_lr, "encoder_lr": None}
        self.fit(method.replace(epochs=epochs, **steps, **rates), shots.ravel())
        new_means = self.encode(shots.ravel()).unflatten(0, shots.shape).mean(1)
        self.means = torch.cat([self.means, new_means])

    def score(self, rows: np.ndarray) -> Tensor:
        return super().score(rows)[:, ::TURNS]
