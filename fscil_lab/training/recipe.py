"""What the training loop needs to be told: settings, and five steps that a method may override."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from fscil_lab.config import Config, Count, Fraction, Positive, Size, Weight
from fscil_lab.data import crops
from fscil_lab.data.augment import auto_augment
from fscil_lab.encoders import Encoder


def _split_commas(value: Any) -> Any:
    return [part for part in value.split(",") if part] if isinstance(value, str) else value


Side = Annotated[int, Field(ge=8, le=2048)]
Epochs = Annotated[tuple[Count, ...], BeforeValidator(_split_commas)]


class Network(nn.Module):
    """Everything that training changes: the encoder, and whatever parts a method adds."""

    def __init__(self, encoder: Encoder, **parts: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        for name, part in parts.items():
            self.add_module(name, part)

    def __getattr__(self, name: str) -> Any:  # the parts differ by method, so they have no type
        return super().__getattr__(name)


@dataclass
class Batch:
    """What `encode` hands to `losses`. A method with more to hand over extends it."""

    features: Tensor
    """(V, N, d): V views of N images."""
    labels: Tensor
    """(N,)"""
    epoch: Tensor
    """A scalar tensor that counts from 0."""
    network: Network


class Recipe(Config):
    """One step is: `draw_views`, `encode`, `losses`, the optimiser, `after_step`."""

    capturable: ClassVar[bool] = False
    """Opts in to compilation and CUDA graphs, and is not inherited. The step must then read no
    value back, use no boolean mask, and branch on nothing but its settings."""

    frozen_statistics: ClassVar[bool] = False
    """Train in evaluation mode: BatchNorm keeps its statistics, and dropout is idle."""

    epochs: Count = 200
    batch_size: Annotated[int, Field(ge=2)] = 128
    optimizer: Literal["sgd", "muon", "adam"] = "sgd"
    lr: Positive = 0.1
    encoder_lr: Weight | None = None
    """The encoder's peak rate, where it differs from `lr`."""
    muon_lr: Positive = 0.03
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    nesterov: bool = True
    weight_decay: Weight = 5e-4
    schedule: Literal["cosine", "milestones", "linear"] = "cosine"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share of the epochs over which the rate rises; `milestones` has no warm-up."""
    milestones: Epochs = ()
    decay: Fraction = 0.1

    image_size: Side = 32
    stored_size: Side = 32
    """Training images are kept as squares of this side, and crops are cut from those."""
    crop: Literal["pad", "resized", "pad_or_resized", "plain"] = "pad_or_resized"
    crop_area: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The smallest share of an image that a resized crop keeps."""
    crop_ratio: Annotated[float, Field(ge=1)] = 1.0
    auto_augment: Literal["none", "cifar10", "imagenet"] = "cifar10"
    auto_augment_odds: Fraction = 0.5
    views: Size = 1

    def rate(self, epoch: int, within: float) -> float:
        """The learning rate as a share of its peak, `within` (0 to 1) of the way into `epoch`."""
        if self.schedule == "milestones":
            return self.decay ** sum(epoch >= milestone for milestone in self.milestones)
        if self.schedule == "linear":  # moves every step, which a run of few epochs needs
            done = (epoch + within) / self.epochs
            return done / self.warmup if done < self.warmup else (1 - done) / (1 - self.warmup)
        warm = int(self.warmup * self.epochs)
        if epoch < warm:
            return (epoch + 1) / warm
        return (1 + math.cos(math.pi * (epoch - warm) / (self.epochs - warm))) / 2

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """(steps, B) positions of the images in each of an epoch's batches, all of them full."""
        size = min(self.batch_size, len(labels))
        return generator.permutation(len(labels))[: len(labels) // size * size].reshape(-1, size)

    def augment(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """One random view of each image: uint8 (N, 3, S, S) -> (N, 3, H, W)."""
        count, side = len(images), images.shape[-1]
        if self.crop == "plain":
            boxes = crops.plain_boxes(count, side, min(side, self.image_size), generator)
        elif self.crop == "pad":
            boxes = crops.shifted_boxes(count, side, generator)
        else:
            area = (self.crop_area, 1.0)
            boxes = crops.resized_boxes(aspects, side, area, self.crop_ratio, generator)
        if self.crop == "pad_or_resized":
            padded = generator.random((count, 1)) < 0.5
            boxes = np.where(padded, crops.shifted_boxes(count, side, generator), boxes)
        images = crops.crop(images, boxes, generator.random(count) < 0.5, self.image_size)
        if self.auto_augment == "none":
            return images
        return auto_augment(images, self.auto_augment, self.auto_augment_odds, generator)

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """uint8 (N, 3, S, S) -> (N, V, ..., 3, H, W). Called for many batches at once."""
        return torch.stack([self.augment(images, aspects, generator) for _ in range(self.views)], 1)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> Batch:
        """Run the networks on one batch of views, in half precision where that is faster."""
        features = network.encoder(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        return Batch(features.transpose(0, 1), labels, epoch, network)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Named, weighted terms in float32. The loop minimises their sum and plots each."""
        raise NotImplementedError

    def monitors(self, batch: Any) -> dict[str, Tensor]:
        """Named scalars to plot that are no part of the loss."""
        return {}

    def after_step(self, batch: Any) -> None:
        """Update whatever does not learn by gradient."""
