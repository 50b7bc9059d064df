"""Colour and shape augmentation for a whole batch, with a draw per image.

torchvision's transforms draw once for a batch, which is a much weaker augmentation. Here every
image draws its own (operation, magnitude); images that drew the same are then passed to
torchvision together. All functions take and give uint8 (N, 3, H, W), and may work in place.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

LEVELS = 17  # a continuous magnitude is drawn from this many even steps, so that images share it

Operation = tuple[str, float]


# AutoAugment's magnitudes (Cubuk et al., 2019): the largest of ten steps, taken with either sign.
SIGNED = {"ShearX": 0.3, "ShearY": 0.3, "TranslateX": 150 / 331, "TranslateY": 150 / 331}
SIGNED |= {"Rotate": 30, "Brightness": 0.9, "Color": 0.9, "Contrast": 0.9, "Sharpness": 0.9}


def magnitude(name: str, level: int | None, sign: int) -> float:
    """The value that AutoAugment's `level`, 0 to 9, stands for."""
    if level is None:
        return 0.0
    if name == "Posterize":
        return 8 - round(4 * level / 9)
    if name == "Solarize":
        return 1 - level / 9
    return sign * SIGNED.get(name, 0) * level / 9


def apply_drawn(images: Tensor, menu: Sequence[Operation], drawn: np.ndarray) -> Tensor:
    """Apply `menu[drawn[i]]` to image i, or nothing where `drawn[i]` is -1."""
    from fscil_lab.images.operations import OPERATIONS  # torchvision takes a second to import

    # Equal entries of the menu share one call.
    drawn = np.array([*map(menu.index, menu), -1])[drawn]
    order = np.argsort(drawn, kind="stable")
    entries, counts = np.unique(drawn, return_counts=True)
    groups = torch.from_numpy(order).to(images.device).split(counts.tolist())
    for entry, rows in zip(entries, groups, strict=True):
        if entry >= 0:
            name, value = menu[entry]
            images[rows] = OPERATIONS[name](images[rows], value)
    return images


@cache
def _stages(policy: str) -> list[tuple[list[Operation], np.ndarray]]:
    """For each of the two stages: its menu, two signs a sub-policy, and each one's probability."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    sub_policies = AutoAugment(AutoAugmentPolicy(policy)).policies
    return [
        (
            [(name, magnitude(name, level, sign)) for name, _, level in stage for sign in (1, -1)],
            np.array([probability for _, probability, _ in stage]),
        )
        for stage in zip(*sub_policies, strict=True)
    ]


def auto_augment(
    images: Tensor, policy: str, probability: float, generator: np.random.Generator
) -> Tensor:
    """With the given probability, one of AutoAugment's 25 two-step sub-policies for each image."""
    count, stages = len(images), _stages(policy)
    chosen = generator.random(count) < probability
    sub_policy = generator.integers(len(stages[0][1]), size=count)
    for menu, step_probability in stages:
        applies = chosen & (generator.random(count) < step_probability[sub_policy])
        entry = 2 * sub_policy + generator.integers(2, size=count)
        images = apply_drawn(images, menu, np.where(applies, entry, -1))
    return images


def jitter_or_grey(images: Tensor, generator: np.random.Generator) -> Tensor:
    """SimSiam's colour step: four jitters in random order with probability 0.8, else grey."""
    count = len(images)
    strengths = {"Brightness": 0.4, "Contrast": 0.4, "Color": 0.4, "Hue": 0.1}
    menu = [
        (n, float(m)) for n, most in strengths.items() for m in np.linspace(-most, most, LEVELS)
    ]
    jittered = generator.random(count) < 0.8
    for operation in generator.random((count, len(strengths))).argsort(1).T:
        entry = operation * LEVELS + generator.integers(LEVELS, size=count)
        images = apply_drawn(images, menu, np.where(jittered, entry, -1))
    return apply_drawn(images, [("Grey", 0.0)], np.where(jittered, -1, 0))


def blur(images: Tensor, widest: float, generator: np.random.Generator) -> Tensor:
    """A 5×5 Gaussian blur with σ between 0.1 and `widest` pixels."""
    menu = [("Blur", float(sigma)) for sigma in np.linspace(0.1, widest, LEVELS)]
    return apply_drawn(images, menu, generator.integers(LEVELS, size=len(images)))


def mirror(images: Tensor, generator: np.random.Generator) -> Tensor:
    flips = torch.from_numpy(generator.random(len(images)) < 0.5).to(images.device)
    return torch.where(flips.view(-1, 1, 1, 1), images.flip(-1), images)


def cutout(images: Tensor, side: int, generator: np.random.Generator) -> Tensor:
    """Grey out a `side`² square with a random centre (DeVries and Taylor, 2017)."""
    size = images.shape[-1]
    offsets = np.arange(size) - generator.integers(size, size=(2, len(images), 1)) + side // 2
    rows, columns = torch.from_numpy((offsets >= 0) & (offsets < side)).to(images.device)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 128)
