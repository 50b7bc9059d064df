"""`leaves`: synthetic leaf cultivars, drawn from a seed, for lessons that need pixels offline.

A cultivar is an outline (width, taper, lobes), a vein pattern, a tint and a kind of spot. Each
image varies all of these a little, and pose, light and background a lot, so that no single
pixel statistic gives the class away.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.images.source import ArrayImages

CLASSES, TRAIN, TEST, SIDE = 40, 60, 30, 48
TITLE = "leaves (synthetic)"
PROTOCOLS = (Protocol(20, 5, 5, 4),)

# Each trait's range over cultivars. Within one, it varies by SPREAD of that range.
TRAITS = {
    "width": (0.3, 0.8),
    "taper": (-0.6, 0.6),
    "lobes": (1.5, 5.0),
    "lobe_depth": (-0.15, 0.5),
    "veins": (1.2, 3.4),
    "vein_slant": (0.0, 1.5),
    "vein_light": (-0.3, 0.45),
    "tint": (0.0, 1.0),
    "spots": (-2.0, 9.0),
    "spot_size": (0.07, 0.16),
    "spot_colour": (0.0, 1.0),
}
SPREAD = 0.13
GREENS = torch.tensor([[0.14, 0.42, 0.22], [0.46, 0.58, 0.14]])
SPOT_COLOURS = torch.tensor([[0.22, 0.08, 0.06], [0.95, 0.8, 0.25]])


class LeafImages(ArrayImages):
    """The images, and `masks` (N, S, S) that are true on the leaf."""

    def __init__(self, pixels: np.ndarray, masks: np.ndarray, ids: list[str]) -> None:
        super().__init__(pixels, ids)
        self.masks = masks


class _Painter:
    """Paints a batch of images. Per-image values are (N, 1, 1, 1), fields (N, 1 or 3, S, S)."""

    def __init__(self, generator: np.random.Generator, count: int) -> None:
        self.generator, self.count = generator, count
        axis = torch.linspace(-1, 1, SIDE)
        self.y, self.x = torch.meshgrid(axis, axis, indexing="ij")

    def uniform(self, low: float, high: float, channels: int = 1, side: int = 1) -> Tensor:
        shape = (self.count, channels, side, side)
        return torch.from_numpy(self.generator.uniform(low, high, shape)).float()

    def blotches(self, strength: float, channels: int, side: int) -> Tensor:
        coarse = self.uniform(-strength, strength, channels, side)
        return F.interpolate(coarse, SIDE, mode="bilinear")

    def frame(self, shift: float, turn: float, size: Tensor) -> tuple[Tensor, Tensor]:
        """Coordinates (along, across) of a randomly placed object, ±1 at its ends."""
        x, y = self.x - self.uniform(-shift, shift), self.y - self.uniform(-shift, shift)
        angle = self.uniform(-turn, turn)
        along = (x * angle.sin() - y * angle.cos()) / size
        return along, (x * angle.cos() + y * angle.sin()) / size

    def background(self) -> Tensor:
        """Soil, with stones, twigs and scraps of other plants."""
        soil = torch.tensor([0.42, 0.35, 0.28]).view(3, 1, 1) * self.uniform(0.5, 1.5)
        image = soil + self.blotches(0.07, 3, 3) + self.blotches(0.1, 1, 12)
        for _ in range(6):
            along, across = self.frame(1.0, np.pi, self.uniform(0.12, 0.5))
            inside = 1 - along**2 - (across / self.uniform(0.1, 0.6)) ** 2
            colour = self.uniform(0.15, 0.6) + self.uniform(-0.13, 0.13, 3)
            image = image.lerp(colour, (3 * inside).clamp(0, 1))
        return image

    def leaf(self, cultivar: np.ndarray) -> tuple[Tensor, Tensor]:
        """Colours (N, 3, S, S) and coverage (N, 1, S, S) of one cultivar's leaves."""
        trait = {
            name: low + (high - low) * (float(value) + self.uniform(-1.7 * SPREAD, 1.7 * SPREAD))
            for (name, (low, high)), value in zip(TRAITS.items(), cultivar, strict=True)
        }
        along, across = self.frame(0.17, 0.7, self.uniform(0.68, 0.92))
        across = across + self.uniform(-0.15, 0.15) * along**2  # a bent midrib
        outline = trait["width"] * (1 - along**2) * (1 - trait["taper"] * along.clamp(-1, 1))
        notches = torch.sin(np.pi * trait["lobes"] * (along + 1) / 2).abs()
        outline = outline * (1 - trait["lobe_depth"].clamp(min=0) * (1 - notches))
        coverage = (0.5 + (outline - across.abs()) * SIDE / 2.5).clamp(0, 1)

        colour = _between(GREENS, trait["tint"]) + self.blotches(0.04, 3, 4)
        phase = trait["veins"] * (along - trait["vein_slant"] * across.abs())
        side_veins = (4 * torch.cos(2 * np.pi * phase) - 3).clamp(min=0)
        veins = torch.maximum(side_veins, (1 - across.abs() / 0.06).clamp(min=0))
        colour = colour + trait["vein_light"] * veins
        for spot in range(int(TRAITS["spots"][1])):
            at = self.uniform(-0.7, 0.7)
            aside = self.uniform(-0.7, 0.7) * trait["width"] * (1 - at**2)
            distance = torch.hypot(along - at, across - aside) / trait["spot_size"]
            opacity = (2.5 * (1 - distance)).clamp(0, 1) * (trait["spots"] > spot)
            colour = colour.lerp(_between(SPOT_COLOURS, trait["spot_colour"]), opacity)
        return colour, coverage

    def photograph(self, cultivar: np.ndarray) -> tuple[Tensor, Tensor]:
        colour, coverage = self.leaf(cultivar)
        light = self.uniform(0.75, 1.25) + self.uniform(-0.08, 0.08, 3) + self.blotches(0.15, 1, 2)
        image = self.background().lerp(colour, coverage) * light
        image = image + self.uniform(-0.03, 0.03, 1, SIDE)
        return (255 * image.clamp(0, 1)).round().byte().permute(0, 2, 3, 1), coverage[:, 0] > 0.5


def _between(colours: Tensor, position: Tensor) -> Tensor:
    return colours[0].view(3, 1, 1).lerp(colours[1].view(3, 1, 1), position)


def present(root: Path) -> bool:
    return True


def load(root: Path, splitting: Splitting) -> Catalog:
    return generate(splitting.seed)


@lru_cache(maxsize=2)
def generate(seed: int) -> Catalog:
    generator = np.random.default_rng(seed)
    each = TRAIN + TEST
    painter = _Painter(generator, each)
    drawn = [painter.photograph(traits) for traits in generator.random((CLASSES, len(TRAITS)))]
    pixels, masks = (torch.cat(part).contiguous().numpy() for part in zip(*drawn, strict=True))
    classes = [f"cultivar {label}" for label in range(CLASSES)]
    rows = np.arange(CLASSES * each)
    return Catalog(
        name="leaves",
        title=TITLE,
        classes=classes,
        images=LeafImages(pixels, masks, [f"{classes[r // each]}/{r % each}" for r in rows]),
        labels=rows // each,
        train=rows[rows % each < TRAIN],
        test=rows[rows % each >= TRAIN],
        protocols=PROTOCOLS,
        note=f"generated with seed {seed}" if seed else "",
    )
