"""PASS: Prototype Augmentation and Self-Supervision (Zhu et al., CVPR 2021)."""

from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Positive, Weight
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.methods.later_sessions import LaterSession, tuning
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import cross_entropy, frozen, virtual_labels, widen
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at, usual_recipe
from fscil_lab.training.network import Batch, Network

ROTATIONS = 4  # in training only: a test uses each class's 0° output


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


def radius(base: BaseClasses) -> float:
    """r, where r² is the mean over base classes of trace Σ / d."""
    squares = (base.features - base.means[base.labels])[:, 0].square().mean(1)
    variances = torch.bincount(base.labels, squares) / (base.counts - 1).clamp(min=1)
    return variances.mean().sqrt().item()


class PASS(Incremental, Method):
    """PASS: Prototype Augmentation and Self-Supervision (Zhu et al., CVPR 2021).

    It keeps training, and holds on to old classes with noisy copies of their means and by keeping
    features near the previous encoder's. It was made for many-shot sessions.
    """

    name = "pass"
    title = "PASS"
    keeps = "features"
    published_on = ("cifar100",)
    presets = (
        *usual_recipe(optimizer="adam", lr=1e-3, weight_decay=2e-4, epochs=101, batch_size=64),
        Preset("paper", **steps_at(45, 90)),
        Preset("paper", on="cifar100 leaves", backbone="resnet18_cifar"),
        Preset("smoke quick fast best", lr=0.01, session_lr=0.003),
        Preset("smoke", session_epochs=2),
    )

    temperature: Positive = 0.1
    """The linear classifier's outputs are divided by this."""
    lambda_prototypes: Weight = 10.0
    """The weight of the cross-entropy on noisy old means."""
    lambda_kd: Weight = 10.0
    """The weight of the distance from the previous encoder's features."""
    session_epochs: Count = 101
    """The epochs of each later session."""
    session_lr: Positive = 1e-3
    """Adam's learning rate in them."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        return Network(encoder, classifier=nn.Linear(encoder.width, ROTATIONS * classes))

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> PASSBatch:
        images = rotate(views[:, 0], ROTATIONS).flatten(0, 1)
        old = network.memory(images) if hasattr(network, "memory") else None
        return PASSBatch(
            network.encoder(images)[None], virtual_labels(labels, ROTATIONS), epoch, network, old
        )

    def losses(self, batch: PASSBatch) -> dict[str, Tensor]:
        classifier = batch.network.classifier
        terms = {"ce": cross_entropy(classifier(batch.features) / self.temperature, batch.labels)}
        if batch.old_features is not None:
            samples, classes = batch.network.memory.sample(self.batch_size)
            replayed = F.cross_entropy(classifier(samples) / self.temperature, ROTATIONS * classes)
            terms["prototypes"] = self.lambda_prototypes * replayed
            terms["drift"] = self.lambda_kd * (batch.features[0] - batch.old_features).norm()
        return terms

    def start_sessions(self, session: LaterSession) -> None:
        network, base = session.network, session.base
        network.memory = Memory(network.encoder, base.means[:, 0], radius(base))

    def train_session(self, session: LaterSession) -> None:
        network, shots, epochs = session.network, session.shots, self.session_epochs
        network.memory = Memory(network.encoder, network.memory.means, network.memory.radius)
        widen(network.classifier, ROTATIONS * len(shots))
        steps = steps_at(epochs * 45 // 101, epochs * 90 // 101, decay=self.decay)
        session.fit(tuning(self, "adam", self.session_lr, epochs, **steps), shots.ravel())
        new_means = session.encode(shots.ravel()).unflatten(0, shots.shape).mean(1)
        network.memory.means = torch.cat([network.memory.means, new_means])

    def classify(self, network: Network, features: Tensor) -> Tensor:
        return network.classifier(features)[:, ::ROTATIONS]
