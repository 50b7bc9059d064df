"""The test transform: resize, then cut out the centre."""

from dataclasses import dataclass

import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fscil_lab.errors import FscilError

LARGEST = 2048


@dataclass(frozen=True)
class TestTransform:
    """Scale the short edge (both edges, if `squash`) to `resize`; keep the central `size`²."""

    size: int
    resize: int
    squash: bool = True
    interpolation: str = "bilinear"

    @classmethod
    def of(cls, size: int, resize: int | None = None) -> "TestTransform":
        """Squash to `size`; or scale the short edge to `resize`, and cut out the centre."""
        if not (isinstance(size, int) and 1 <= size <= (resize or size) <= LARGEST):
            raise FscilError(
                f"image_size must be a whole number of pixels up to {LARGEST}, and resize no "
                f"smaller: not {size!r} and {resize!r}."
            )
        return cls(size, resize or size, squash=resize is None)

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
