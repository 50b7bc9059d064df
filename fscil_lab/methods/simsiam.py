"""SSFE-Net's stage 1: a teacher that learns without labels, by SimSiam (Chen and He, 2021).

Unlike the released code, each view has its own crop, colours are jittered before normalising,
and the projector does not end in ReLU.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Size
from fscil_lab.encoders import Encoder
from fscil_lab.images.augment import blur, jitter_or_grey
from fscil_lab.methods.episodes import draw_episodes
from fscil_lab.methods.interfaces import Episodic
from fscil_lab.methods.method import Method
from fscil_lab.training.network import Batch, Network


def simsiam_loss(p: Tensor, z: Tensor) -> Tensor:
    """Eqs 1-2: ½G(p₁, sg z₂) + ½G(p₂, sg z₁) with G = −cos. p, z (2, B, d).

    Without the stop-gradient, one constant output would minimise it.
    """
    return -F.cosine_similarity(p, z.detach().flip(0), dim=-1).mean()


def spread(z: Tensor) -> Tensor:
    """√d times the per-coordinate deviation of n(z) over a batch: near 1 is sound, 0 collapsed."""
    return F.normalize(z, dim=-1).std(-2).mean() * z.shape[-1] ** 0.5


def dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU())


@dataclass
class SimSiamBatch(Batch):
    z: Tensor
    p: Tensor


class SimSiam(Episodic, Method):
    """Learns, without labels, to give two views of an image the same output."""

    name = "simsiam"
    title = "SimSiam teacher"
    capturable = True

    width: Size = 512
    """Of the converter's output, which is the student's."""
    episodic: bool = True
    """Batches are episodes of a few classes, or else shuffled images."""
    episodes: Size = 100
    """In each epoch."""
    episode_ways: Size = 5
    """The classes in an episode."""
    episode_images: Size = 10
    """The images of each."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        width, hidden = self.width, self.width // 2
        last_norm = nn.BatchNorm1d(width, affine=False)
        return Network(
            encoder,
            converter=dense(encoder.width, width),  # the paper's "Conv"
            projector=nn.Sequential(dense(width, hidden), nn.Linear(hidden, width), last_norm),
            predictor=nn.Sequential(dense(width, hidden), nn.Linear(hidden, width)),
        )

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> Sequence[np.ndarray]:
        if not self.episodic:
            return Method.batches(self, labels, generator)
        drawn = draw_episodes(
            labels, self.episodes, self.episode_ways, self.episode_images, generator
        )
        return list(drawn.reshape(self.episodes, -1))  # labels serve only to build the batches

    def augment(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        view = jitter_or_grey(super().augment(images, aspects, generator), generator)
        # σ up to 2 is meant for 224 pixels, and would wipe out a small image.
        return blur(view, min(2.0, max(0.2, 2 * self.image_size / 224)), generator)

    def encode(
        self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor
    ) -> SimSiamBatch:
        features = super().encode(network, views, labels, epoch).features
        z = torch.stack([network.projector(network.converter(view)) for view in features])
        p = torch.stack([network.predictor(view) for view in z])
        return SimSiamBatch(features, labels, epoch, network, z.float(), p.float())

    def losses(self, batch: SimSiamBatch) -> dict[str, Tensor]:
        return {"ssl": simsiam_loss(batch.p, batch.z), "spread": spread(batch.z.detach())}
