"""The test transform: resize, then cut out the centre."""

from dataclasses import dataclass

import torch.nn.functional as F
from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Framing:
    """Scale the short side (both sides, if `squash`) to `resize`; keep the central `size`²."""

    size: int
    resize: int
    squash: bool = True
    interpolation: str = "bilinear"

    @property
    def decoded_side(self) -> int:
        """How far a JPEG may be shrunk while decoding: the last halving is left to the filter."""
        return max(2 * self.resize, 256)

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """(left, top, right, bottom) of the part of an image that is kept."""
        short = min(width, height)
        scaled = [
            self.resize if self.squash else int(self.resize * side / short)
            for side in (width, height)
        ]
        left, top = (round((side - self.size) / 2) for side in scaled)
        x, y = width / scaled[0], height / scaled[1]
        return (
            left * x,
            top * y,
            min(width, (left + self.size) * x),
            min(height, (top + self.size) * y),
        )

    def picture(self, image: Image.Image) -> Image.Image:
        # Resizing only the kept box costs the same for a panorama as for a square.
        resampling = Image.Resampling[self.interpolation.upper()]
        return image.resize((self.size, self.size), resampling, self.box(*image.size))

    def batch(self, images: Tensor) -> Tensor:
        """Square uint8 images (N, 3, S, S) -> (N, 3, size, size)."""
        if images.shape[-1] != self.resize:
            images = F.interpolate(images, self.resize, mode=self.interpolation, antialias=True)
        edge = round((self.resize - self.size) / 2)
        return images[..., edge : edge + self.size, edge : edge + self.size]
