"""What every source of images offers, and the source that holds them in memory."""

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscil_lab import storage
from fscil_lab.errors import FscilError
from fscil_lab.images import copies
from fscil_lab.images.transform import TestTransform
from fscil_lab.paths import cache_folder
from fscil_lab.storage import digest


def pixel_digest(pixels: bytes) -> int:
    """63 bits that tell one picture from another."""
    hashed = hashlib.sha256(pixels).digest()
    return int.from_bytes(hashed[:8]) >> 1


class Squares(NamedTuple):
    """Whole images for training. The one that was asked for i-th is `pixels[slots[i]]`."""

    pixels: np.ndarray
    """(at least N, size, size, 3) uint8"""
    aspects: np.ndarray
    """(N,), each image's true width / height."""
    slots: np.ndarray


class Images(ABC):
    """All the images of a data set, training and test alike, addressed by row."""

    ids: Sequence[str]
    """Each row's name in split files: a relative path, or a row number."""

    @abstractmethod
    def digests(self, rows: np.ndarray) -> np.ndarray:
        """(N,) int64, equal for equal pictures. Refuses if any of them cannot be read."""

    @abstractmethod
    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """(N, 48) uint8, by which `copies` knows a picture that was saved again."""

    def broken(self, rows: np.ndarray) -> dict[int, str]:
        """The rows that cannot be read, each with its name and the reason."""
        return {}

    @abstractmethod
    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        """(N, 3, size, size) uint8 under a test transform."""

    @abstractmethod
    def squares(self, rows: np.ndarray, size: int) -> Squares:
        """For training: each image squashed to `size`²."""

    def fingerprint(self, rows: np.ndarray) -> str:
        return digest(self.digests(rows).tobytes())


class ArrayImages(Images):
    """Small square images, (N, S, S, 3) uint8."""

    def __init__(self, pixels: np.ndarray, ids: Sequence[str]) -> None:
        self.pixels, self.ids = pixels, ids

    @cached_property
    def _digests(self) -> np.ndarray:
        return np.array([pixel_digest(image.tobytes()) for image in self.pixels], dtype=np.int64)

    def digests(self, rows: np.ndarray) -> np.ndarray:
        return self._digests[rows]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """Kept on disk, as CIFAR-100's take a quarter of a minute."""
        return self._signatures[rows]

    @cached_property
    def _signatures(self) -> np.ndarray:
        path = cache_folder("images", f"{digest(self._digests.tobytes())}.safetensors")
        with contextlib.suppress(FscilError):  # an absent or damaged cache is made anew
            return storage.read_tensors(path, "cache")[0]["signatures"].numpy()
        joined = b"".join(copies.signature(Image.fromarray(image)) for image in self.pixels)
        signatures = np.frombuffer(joined, np.uint8).reshape(-1, copies.BYTES)
        storage.write_tensors(path, "cache", {"signatures": torch.tensor(signatures)})
        return signatures

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        return transform.batch(torch.from_numpy(self.pixels[rows]).permute(0, 3, 1, 2))

    def squares(self, rows: np.ndarray, size: int) -> Squares:
        pixels = self.read(rows, TestTransform(size, size)).permute(0, 2, 3, 1)
        return Squares(pixels.contiguous().numpy(), np.ones(len(rows)), np.arange(len(rows)))


class NeedsImages(FscilError):
    """A recording was asked for more than it holds."""


class AbsentImages(Images):
    """Stands in for the images behind a recording, which holds only their features."""

    def __init__(self, ids: Sequence[str], how_to_get: str) -> None:
        self.ids, self.how_to_get = ids, how_to_get

    def refusal(self) -> FscilError:
        return NeedsImages(f"This needs the images, and a recording holds none. {self.how_to_get}")

    def digests(self, rows: np.ndarray) -> np.ndarray:
        raise self.refusal()

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        raise self.refusal()

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        raise self.refusal()

    def squares(self, rows: np.ndarray, size: int) -> Squares:
        raise self.refusal()
