"""What every source of images offers, and the source that holds them in memory."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fscil_lab.errors import FscilError
from fscil_lab.images.transform import TestTransform
from fscil_lab.storage import digest


def pixel_digest(pixels: np.ndarray) -> int:
    """63 bits that tell one picture from another."""
    hashed = hashlib.sha256(np.ascontiguousarray(pixels).data).digest()
    return int.from_bytes(hashed[:8]) >> 1


class Images(ABC):
    """All the images of a data set, training and test alike, addressed by row."""

    ids: Sequence[str]
    """Each row's name in split files: a relative path, or a row number."""

    @abstractmethod
    def digests(self, rows: np.ndarray) -> np.ndarray:
        """(N,) int64, equal for equal pictures. Refuses if any of them cannot be read."""

    @abstractmethod
    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        """(N, 3, size, size) uint8 under a test transform."""

    @abstractmethod
    def squares(self, rows: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """For training: whole images as (N, side, side, 3) uint8, and each one's width / height."""

    def fingerprint(self, rows: np.ndarray) -> str:
        return digest(self.digests(rows).tobytes())


class ArrayImages(Images):
    """Small square images, (N, S, S, 3) uint8."""

    def __init__(self, pixels: np.ndarray, ids: Sequence[str]) -> None:
        self.pixels, self.ids = pixels, ids

    @cached_property
    def _digests(self) -> np.ndarray:
        return np.array([pixel_digest(image) for image in self.pixels], dtype=np.int64)

    def digests(self, rows: np.ndarray) -> np.ndarray:
        return self._digests[rows]

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        return transform.batch(torch.from_numpy(self.pixels[rows]).permute(0, 3, 1, 2))

    def squares(self, rows: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = self.read(rows, TestTransform(side, side)).permute(0, 2, 3, 1)
        return pixels.contiguous().numpy(), np.ones(len(rows))


class NeedsImages(FscilError):
    """A recording was asked for more than it holds."""


class AbsentImages(Images):
    """Stands in for the images behind a recording, which holds only their features."""

    def __init__(self, ids: Sequence[str], how_to_get: str) -> None:
        self.ids, self.how_to_get = ids, how_to_get

    def _refusal(self) -> FscilError:
        return NeedsImages(f"This needs the images, and a recording holds none. {self.how_to_get}")

    def digests(self, rows: np.ndarray) -> np.ndarray:
        raise self._refusal()

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        raise self._refusal()

    def squares(self, rows: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        raise self._refusal()
