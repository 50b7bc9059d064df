"""The settings that the loop follows: the optimiser, its schedule, batches and augmentation."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt
from torch import Tensor

from fscil_lab.config import Config, Count, Fraction, FromCommas, Pixels, Positive, Share, Weight
from fscil_lab.errors import FscilError
from fscil_lab.images import crops
from fscil_lab.images.augment import auto_augment

MOST_PIXELS = 125_000_000  # in a step, as 2,400 images of 224 px have
Views = Annotated[int, Field(ge=1, le=64)]


class TrainingSettings(Config):
    """Every method has these."""

    epochs: Count = 200
    """Passes over the base images. 0 leaves the encoder untrained, as a control."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """B, the images in a step, before views and rotations multiply them."""
    drop_last: bool = True
    """Leave out an epoch's last batch if it is short."""
    optimizer: Literal["sgd", "muon", "adam", "adamw"] = "sgd"
    """`muon` is Muon for the encoder's 3×3 convolutions, and SGD for all else."""
    lr: Positive = 0.1
    """The peak learning rate."""
    encoder_lr: Weight | None = None
    """The encoder's peak rate, where it differs from `lr`; Muon's changes in proportion. 0 freezes
    the encoder, BatchNorm's statistics included."""
    muon_lr: Positive = 0.03
    """Muon's peak rate: the length of a step, as a share of the weight's."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Of SGD and Muon."""
    nesterov: bool = True
    """Whether SGD's momentum is Nesterov's."""
    weight_decay: Weight = 5e-4
    """The L2 penalty of SGD and Adam, or AdamW's decay, on all their parameters."""
    schedule: Literal["cosine", "milestones", "linear"] = "cosine"
    """How the learning rate falls: `cosine` and `milestones` by epoch, `linear` by step."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share of the epochs over which the rate rises; `milestones` has no warm-up."""
    milestones: Annotated[tuple[NonNegativeInt, ...], FromCommas] = ()
    """The epochs at which that schedule multiplies the rate by `decay`."""
    decay: Fraction = 0.1
    """The learning-rate multiplier at each milestone."""
    freeze_batchnorm: bool = False
    """Train in evaluation mode: BatchNorm keeps its statistics, and dropout is idle."""

    image_size: Pixels = 32
    """The height and width of what the encoder sees."""
    size_schedule: Annotated[tuple[Share, ...], FromCommas] = ()
    """Train on smaller images first: shares of `image_size`, each for an equal part of the
    epochs."""
    stored_size: Pixels = 32
    """Training images are cached as squares of this size, and crops are cut from those."""
    crop: Literal["pad", "resized", "pad_or_resized", "plain"] = "pad_or_resized"
    """`pad` shifts by up to an eighth; `resized` is a random resized crop; `pad_or_resized` picks
    either; `plain` cuts a window without resizing. A random flip follows each."""
    crop_area: Share = 0.25
    """The smallest share of an image that a resized crop keeps."""
    crop_ratio: Annotated[float, Field(ge=1)] = 1.0
    """The largest ratio of a resized crop's long edge to its short one."""
    auto_augment: Literal["none", "cifar10", "imagenet"] = "cifar10"
    """AutoAugment's policy."""
    auto_augment_probability: Fraction = 0.5
    """That a view gets AutoAugment."""
    views: Views = 1
    """V, the augmented views of each image in a step."""

    def check_step(self, images: int) -> None:
        """Refuse a step of this many images if it is past the limit, before memory is spent."""
        if (pixels := images * self.views * self.image_size**2) > MOST_PIXELS:
            raise FscilError(
                f"A step of {images:,} images in {self.views} view(s) of {self.image_size} px has "
                f"{pixels:,} pixels, and the limit is {MOST_PIXELS:,}. "
                "Lower batch_size or image_size."
            )

    def lr_multiplier(self, epoch: int, within: float) -> float:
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

    @property
    def image_sizes(self) -> list[int]:
        """Of each equal part of the epochs."""
        return [max(8, round(share * self.image_size)) for share in self.size_schedule or (1,)]

    def image_size_in(self, epoch: int) -> int:
        """Counted back from the end, so that even a single epoch has the last size."""
        sizes = self.image_sizes
        return sizes[-1 - (self.epochs - 1 - epoch) * len(sizes) // max(1, self.epochs)]

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> Sequence[np.ndarray]:
        """For each of an epoch's steps, the positions of its images in `labels` (N,)."""
        order, size = generator.permutation(len(labels)), min(self.batch_size, len(labels))
        least = size if self.drop_last else min(size, 2)  # BatchNorm needs two
        return [order[start : start + size] for start in range(0, len(order) - least + 1, size)]

    def augment(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """One random view of each image: uint8 (N, 3, S, S) -> uint8 (N, 3, H, W)."""
        count, stored = len(images), images.shape[-1]
        if self.crop == "plain":
            boxes = crops.plain_boxes(count, stored, min(stored, self.image_size), generator)
        elif self.crop == "pad":
            boxes = crops.shifted_boxes(count, stored, generator)
        else:
            area = (self.crop_area, 1.0)
            boxes = crops.resized_boxes(aspects, stored, area, self.crop_ratio, generator)
        if self.crop == "pad_or_resized":
            padded = generator.random((count, 1)) < 0.5
            boxes = np.where(padded, crops.shifted_boxes(count, stored, generator), boxes)
        images = crops.crop(images, boxes, generator.random(count) < 0.5, self.image_size)
        if self.auto_augment == "none":
            return images
        return auto_augment(images, self.auto_augment, self.auto_augment_probability, generator)
