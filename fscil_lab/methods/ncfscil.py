"""NC-FSCIL: Neural Collapse Inspired Feature-Classifier Alignment (Yang et al., ICLR 2023)."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Fraction, Positive, Size
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.methods.later_sessions import LaterSession, tuning
from fscil_lab.methods.method import Method
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import usual_recipe
from fscil_lab.training.network import Batch, Network

LOSS_WEIGHT = 10.0
MIXUP_BETA = 0.8


def simplex_frame(classes: int, width: int) -> Tensor:
    """Its Eq. 1: (C, width) unit vectors, every two of which have the cosine −1/(C−1)."""
    orthonormal = torch.linalg.qr(torch.randn(width, classes)).Q
    return ((classes / (classes - 1)) ** 0.5 * orthonormal @ (torch.eye(classes) - 1 / classes)).T


def dot_regression(projected: Tensor, targets: Tensor) -> Tensor:
    """Its Eq. 2: the mean of ½(n(h)·e_y − 1)². Both are (N, width)."""
    return ((F.normalize(projected, dim=1) * targets).sum(1) - 1).square().mean() / 2


def mixed_with_reverse(images: Tensor, cut: bool) -> tuple[Tensor, float]:
    """Mixup, or CutMix, of (N, 3, H, W) with the same in reverse order; and the first's share."""
    images, size = images.float(), images.shape[-1]
    if not cut:
        share = float(torch.distributions.Beta(MIXUP_BETA, MIXUP_BETA).sample())
        return share * images + (1 - share) * images.flip(0), share
    edge = int(size * torch.rand(()).sqrt())
    top, left = torch.randint(size - edge + 1, (2,)).tolist()
    window, mixed = (..., slice(top, top + edge), slice(left, left + edge)), images.clone()
    mixed[window] = images.flip(0)[window]
    return mixed, 1 - edge**2 / size**2


class Projection(nn.Module):
    """h: an MLP with a linear skip. It carries the fixed frame E, and the old classes' means."""

    frame: Tensor
    means: Tensor

    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        hidden = 2 * inputs
        self.mlp = nn.Sequential(
            *(nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.LeakyReLU(0.1)),
            *(nn.Linear(hidden, hidden), nn.LayerNorm(hidden), nn.LeakyReLU(0.1)),
            nn.Linear(hidden, width, bias=False),
        )
        self.skip = nn.Linear(inputs, width, bias=False)
        self.register_buffer("frame", simplex_frame(classes, width))
        self.register_buffer("means", torch.zeros(0, inputs))

    def forward(self, features: Tensor) -> Tensor:
        return self.mlp(features) + self.skip(features)


@dataclass
class MixedBatch(Batch):
    share: float
    """Of each image's own label. The rest belongs to the labels in reverse order."""


class NCFSCIL(Incremental, Method):
    """NC-FSCIL: Neural Collapse Inspired Feature-Classifier Alignment (arXiv 2302.03004).

    Every class that will ever come is given a fixed vector beforehand, all equally far apart.
    Later sessions freeze the encoder, and tune a projection on the shots and the old class means.
    """

    name = "ncfscil"
    title = "NC-FSCIL"
    keeps = "features"
    published_on = ("cifar100",)
    presets = (
        *usual_recipe(epochs=200, batch_size=512, lr=0.25, schedule="cosine"),
        Preset("paper", on="cifar100 miniimagenet", backbone="resnet12"),
        Preset("smoke quick", mix_probability=0, session_steps=20, session_lr=0.02),
        Preset("smoke", session_steps=2),
    )

    all_classes: Count = 0
    """C, the frame's vectors. 0 takes the protocol's classes."""
    frame_width: Size = 512
    """Their length, if that is at least C."""
    mix_probability: Fraction = 0.8
    """That a batch of session 0 is mixed, by mixup and by CutMix equally often."""
    session_steps: Count = 50
    """The steps of session 1. They rise evenly to four times as many in the last."""
    session_lr: Positive = 0.25
    """Their peak learning rate."""

    def planned_for(self, protocol: Protocol) -> Self:
        if 0 < self.all_classes < protocol.classes:
            raise FscilError(f"all_classes must be 0, or at least {protocol.classes}.")
        return self.replace(all_classes=self.all_classes or protocol.classes)

    def build(self, encoder: Encoder, classes: int) -> Network:
        classes = self.all_classes or classes
        projection = Projection(encoder.width, max(self.frame_width, classes), classes)
        return Network(encoder, projection=projection)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> MixedBatch:
        images, share = views[:, 0], 1.0
        if (draw := float(torch.rand(()))) < self.mix_probability:
            images, share = mixed_with_reverse(images, cut=draw < self.mix_probability / 2)
        return MixedBatch(network.encoder(images)[None], labels, epoch, network, share)

    def losses(self, batch: MixedBatch) -> dict[str, Tensor]:
        projection, labels = batch.network.projection, batch.labels
        old = torch.arange(len(projection.means), device=labels.device)  # none in session 0
        projected = projection(torch.cat([batch.features[0], projection.means]))
        own, other = (
            dot_regression(projected, projection.frame[torch.cat([some, old])])
            for some in (labels, labels.flip(0))
        )
        return {"dr": LOSS_WEIGHT * (batch.share * own + (1 - batch.share) * other)}

    def start_sessions(self, session: LaterSession) -> None:
        session.network.projection.means = session.base.means[:, 0]

    def train_session(self, session: LaterSession) -> None:
        projection, shots = session.network.projection, session.shots
        progress = (session.number - 1) / max(1, session.benchmark.protocol.sessions - 1)
        steps = round(self.session_steps * (1 + 3 * progress))
        one_batch = {"batch_size": max(2, shots.size), "mix_probability": 0, "schedule": "cosine"}
        frozen = self.replace(encoder_lr=0)
        session.fit(tuning(frozen, "sgd", self.session_lr, steps, **one_batch), shots.ravel())
        new = session.encode(shots.ravel()).unflatten(0, shots.shape).mean(1)
        projection.means = torch.cat([projection.means, new])

    def classify(self, network: Network, features: Tensor) -> Tensor:
        projection = network.projection
        return projection(features) @ projection.frame[: len(projection.means)].T
