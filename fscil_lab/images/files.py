"""Images in files: checked once, decoded in parallel, and cached for training."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscil_lab import storage
from fscil_lab.devices import cores
from fscil_lab.errors import FscilError
from fscil_lab.images.decode import UnreadableImage, decode
from fscil_lab.images.source import Images, pixel_digest
from fscil_lab.images.transform import TestTransform
from fscil_lab.paths import cache_folder

Item = TypeVar("Item")
Made = TypeVar("Made")
SCAN_SIDE = 256  # checking and comparing pictures needs no more


def in_parallel(work: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """`map` on every core (Pillow releases the GIL), with few results held at a time."""
    ahead = 16 * cores()
    with ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(items), ahead):
            yield from pool.map(work, items[start : start + ahead])


def identify(image: Image.Image) -> int:
    """The same for the same picture, whatever its file's name or metadata."""
    return pixel_digest(np.asarray(image))


def unreadable(problems: Sequence[str], where: object) -> FscilError:
    """One error that names them all; a whole missing data set would fill the screen, though."""
    lines = [*problems[:1000], *([f"and {len(problems) - 1000} more"] * (len(problems) > 1000))]
    return FscilError("\n  ".join([f"{len(problems)} image(s) in {where} cannot be read:", *lines]))


class FileImages(Images):
    """`ids` are paths relative to `root`."""

    def __init__(self, root: Path, ids: Sequence[str]) -> None:
        self.root, self.ids = root.resolve(), ids
        self._index: dict[str, list] = {}
        with contextlib.suppress(FscilError):  # an absent or damaged cache is made anew
            self._index = storage.read_json(self._cache / "index.json", "cache")["files"]

    @property
    def _cache(self) -> Path:  # not stored, as a cluster's worker has another cache folder
        return cache_folder("images", storage.digest(str(self.root)))

    def _stamp(self, name: str) -> str:
        """Changes when the file does. `cp -p` can keep size and mtime, but not ctime."""
        try:
            status = (self.root / name).stat()
        except OSError:
            return "absent"
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _examine(self, name: str) -> list | str:
        stamp = self._stamp(name)
        try:
            image = decode(self.root / name, SCAN_SIDE)
        except UnreadableImage as reason:
            return f"{name}: {reason}"
        return [stamp, identify(image), image.width / image.height]

    def _scan(self, rows: np.ndarray) -> list[list]:
        """[stamp, digest, aspect] of each row, decoding only the files that are new or changed."""
        names = [self.ids[row] for row in rows]
        stale = [name for name in names if self._index.get(name, [None])[0] != self._stamp(name)]
        problems = []
        for name, found in zip(stale, in_parallel(self._examine, stale), strict=True):
            if isinstance(found, str):
                problems.append(found)
            else:
                self._index[name] = found
        if len(stale) > len(problems):
            storage.write_json(self._cache / "index.json", "cache", {"files": self._index})
        if problems:
            raise unreadable(problems, self.root)
        return [self._index[name] for name in names]

    def digests(self, rows: np.ndarray) -> np.ndarray:
        return np.array([entry[1] for entry in self._scan(rows)], dtype=np.int64)

    def _framed(self, rows: np.ndarray, transform: TestTransform) -> Iterator[np.ndarray]:
        def frame(name: str) -> np.ndarray:
            try:
                return np.asarray(
                    transform.picture(decode(self.root / name, transform.decoded_side))
                )
            except UnreadableImage as reason:
                raise unreadable([f"{name}: {reason}"], self.root) from None

        return in_parallel(frame, [self.ids[row] for row in rows])

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        return torch.from_numpy(np.stack(list(self._framed(rows, transform)))).permute(0, 3, 1, 2)

    def squares(self, rows: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """A memory map: the system pages it in and out, so memory does not grow with the images."""
        scanned = self._scan(rows)
        shape = (len(rows), side, side, 3)
        slot = f"{side}-{storage.digest([self.ids[row] for row in rows])}"
        path = self._cache / f"{slot}-{storage.digest([entry[1] for entry in scanned])}.rgb"
        if not path.exists() or path.stat().st_size != np.prod(shape):
            for outdated in set(self._cache.glob(f"{slot}-*.rgb")) - {path}:
                with contextlib.suppress(OSError):  # Windows keeps one that is still mapped
                    outdated.unlink()
            with storage.atomic(path) as file:
                for pixels in self._framed(rows, TestTransform(side, side)):
                    file.write(pixels.tobytes())
        # "c" gives torch the writable array that it asks for; nothing is ever written.
        return np.memmap(path, np.uint8, "c", shape=shape), np.array([e[2] for e in scanned])
