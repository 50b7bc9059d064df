"""Samples of more than eight bits, as cameras and scientific instruments write them."""

from typing import IO

import numpy as np
from PIL import Image

from fscil_lab.errors import FscilError

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SCALE_IT = "scale it to 8 or 16 bits, in the same way for all the images"


class UnreadableImage(FscilError):
    """Its message is the reason alone: the caller knows the file."""


def eight_bit(levels: np.ndarray) -> np.ndarray:
    """White is 1.0 for floats. For whole numbers it is the top of 8, 10, 12, 14 or 16 bits.

    A sensor's bits lie unscaled at the bottom of a 16-bit file, so the depth is the least that
    holds the brightest sample. A dark picture that was scaled up from 8 bits stays dark.
    """
    low, high, floating = levels.min(), levels.max(), levels.dtype.kind == "f"
    if not 0 <= low <= high <= (1 if floating else 65535):
        kind = "floating-point" if floating else "whole-number"
        samples = f"{kind} samples from {low:g} to {high:g}"
        raise UnreadableImage(f"{samples}, which have no fixed black and white: {SCALE_IT}")
    white = 1 if floating else next(2**b - 1 for b in (8, 10, 12, 14, 16) if high < 2**b)
    if 255 < white < 65535 and not ((levels % 257).any() and (levels % 256).any()):
        white = 65535
    return np.rint(levels * np.float32(255 / white)).astype(np.uint8)


def read_deep(stream: IO[bytes]) -> Image.Image:
    """Deep colour, which Pillow cannot give whole, by OpenCV. It turns a TIFF upright itself."""
    stream.seek(0)
    if not stream.read(4).startswith((*TIFF_STARTS, b"\x89PNG")):
        raise UnreadableImage("empty, or not an image")
    import cv2

    stream.seek(0)
    try:
        read, pages = cv2.imdecodemulti(
            np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED, range=(0, 2)
        )
    except cv2.error:
        read = False
    if not read:
        raise UnreadableImage(f"damaged, or with over four channels or unusual samples: {SCALE_IT}")
    first, *others = pages
    if others and others[0].shape == first.shape:
        raise UnreadableImage("a stack of pages: save the one that counts as a file of its own")
    if first.ndim == 2:
        return Image.fromarray(eight_bit(first))
    opaque = np.iinfo(first.dtype.name).max if first.dtype.kind in "iu" else 1
    alpha = np.rint(first[..., 3:] * np.float32(255 / opaque)).astype(np.uint8)
    return Image.fromarray(np.concatenate([eight_bit(first[..., 2::-1]), alpha], 2))
