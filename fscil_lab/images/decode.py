"""From an image file, as people really save them, to upright 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from fscil_lab.errors import FscilError

pillow_heif.register_heif_opener()

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM")
MAX_PIXELS = 170_000_000  # above a 150-megapixel camera back, and just below Pillow's own limit
TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImage(FscilError):
    """Its message is the reason alone: the caller knows the file."""


@contextmanager
def _reasons() -> Iterator[None]:
    try:
        yield
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableImage("empty, or not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def decode(file: Path | IO[bytes], at_least: int | None = None) -> Image.Image:
    """A JPEG is decoded at 1/2 to 1/8 scale, much faster, if both sides stay `at_least` long."""
    with _reasons(), Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImage(TOO_LARGE)
        if at_least:
            image.draft("RGB", (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    """The same for an image that the user has opened, which is left as it is."""
    with _reasons():
        return to_rgb(ImageOps.exif_transpose(image))


def to_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as on a page: the colour under it is arbitrary."""
    if image.mode == "F":
        raise UnreadableImage("floating-point pixels, which have no fixed black and white")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion clips to white
        levels = np.asarray(image)
        grey = np.rint(levels.clip(0, 65535) / 257).astype(np.uint8)
        grey[levels == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
