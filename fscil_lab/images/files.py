"""Images in files: checked once, decoded in parallel, and cached for training."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscil_lab import storage
from fscil_lab.devices import cores
from fscil_lab.errors import FscilError
from fscil_lab.images import copies
from fscil_lab.images.decode import decode
from fscil_lab.images.depth import UnreadableImage
from fscil_lab.images.source import Images, Squares, pixel_digest
from fscil_lab.images.transform import TestTransform
from fscil_lab.paths import cache_folder

Item = TypeVar("Item")
Made = TypeVar("Made")
SCAN_SIZE = 256  # checking and comparing pictures needs no more
INDEX = "pictures.json"
DIGEST, ASPECT, SIGNATURE = 1, 2, 3  # in an entry of the index, after the file's stamp


def in_parallel(work: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """`map` on every core (Pillow releases the GIL), with few results held at a time."""
    with ThreadPoolExecutor(cores()) as pool:
        started = (pool.submit(work, item) for item in items)
        ahead = deque(islice(started, 16 * cores()))  # so they decode while the caller encodes
        while ahead:
            ahead.extend(islice(started, 1))
            yield ahead.popleft().result()


def identify(image: Image.Image) -> int:
    """The same for the same pixels, whatever their file's name or metadata."""
    return pixel_digest(image.tobytes())


def unreadable(problems: Sequence[str], where: object) -> FscilError:
    """One error that names them all; a whole missing data set would fill the screen, though."""
    lines = [*problems[:1000], *([f"and {len(problems) - 1000} more"] * (len(problems) > 1000))]
    heading = f"{len(problems)} image(s) in {where} cannot be read:"
    way_on = "To leave them out, pass skip_broken=True (--skip-broken)."
    return FscilError("\n  ".join([heading, *lines]) + f"\n{way_on}")


class FileImages(Images):
    """`ids` are paths relative to `root`."""

    def __init__(self, root: Path, ids: Sequence[str], look_alikes: bool = False) -> None:
        self.root, self.ids, self.look_alikes = root.resolve(), ids, look_alikes
        self._index: dict[str, list] = {}
        index = self._cache / INDEX
        with contextlib.suppress(FscilError):  # an absent or damaged cache is made anew
            self._index = storage.read_json(index, "cache")["files"]

    @property
    def _cache(self) -> Path:  # not stored, as a cluster's worker has another cache folder
        return cache_folder("images", storage.digest(str(self.root)))

    def _stamp(self, name: str) -> str:
        """Changes when the file does. `cp -p` can keep size and mtime, but not ctime."""
        try:
            status = os.stat(f"{self.root}/{name}")  # noqa: PTH116  # a Path costs four stats
        except OSError:
            return "absent"
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _examine(self, name: str) -> list | str:
        stamp = self._stamp(name)
        try:
            image = decode(self.root / name, SCAN_SIZE)
        except UnreadableImage as reason:
            return f"{name}: {reason}"
        return [stamp, identify(image), image.width / image.height, copies.signature(image).hex()]

    def broken(self, rows: np.ndarray) -> dict[int, str]:
        """It decodes only the files that are new or changed."""
        names = {row: self.ids[row] for row in rows.tolist()}
        stale = [row for row, n in names.items() if self._index.get(n, [None])[0] != self._stamp(n)]
        problems = {}
        for row, found in zip(
            stale, in_parallel(self._examine, [names[r] for r in stale]), strict=True
        ):
            if isinstance(found, str):
                problems[row] = found
            else:
                self._index[names[row]] = found
        if len(stale) > len(problems):
            storage.write_json(self._cache / INDEX, "cache", {"files": self._index}, indent=None)
        return problems

    def _scan(self, rows: np.ndarray, column: int) -> list:
        if problems := self.broken(rows):
            raise unreadable(list(problems.values()), self.root)
        return [self._index[self.ids[row]][column] for row in rows.tolist()]

    def digests(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self._scan(rows, DIGEST), dtype=np.int64)

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        if self.look_alikes:
            joined = b"".join(map(copies.exact_signature, self._scan(rows, DIGEST)))
        else:
            joined = bytes.fromhex("".join(self._scan(rows, SIGNATURE)))
        return np.frombuffer(joined, np.uint8).reshape(-1, copies.BYTES)

    def _transformed(self, rows: Sequence[int], transform: TestTransform) -> Iterator[np.ndarray]:
        def one(name: str) -> np.ndarray:
            try:
                return np.asarray(
                    transform.picture(decode(self.root / name, transform.decoded_side))
                )
            except UnreadableImage as reason:
                raise unreadable([f"{name}: {reason}"], self.root) from None

        return in_parallel(one, [self.ids[row] for row in rows])

    def read(self, rows: np.ndarray, transform: TestTransform) -> Tensor:
        pixels = np.stack(list(self._transformed(rows.tolist(), transform)))
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def squares(self, rows: np.ndarray, size: int) -> Squares:
        """A memory map: the system pages it in and out, so memory does not grow with the images.

        There is one file for each size, and a new picture is appended to it.
        """
        digests, each = self._scan(rows, DIGEST), 3 * size**2
        pack, contents = self._cache / f"{size}.rgb", self._cache / f"{size}.json"
        with storage.locked(pack):
            packed: list[int] = []
            with contextlib.suppress(FscilError, OSError):  # an absent or damaged one is made anew
                listed = storage.read_json(contents, "cache")["digests"]
                packed = listed if pack.stat().st_size >= len(listed) * each else []
            known = set(packed)
            new = {d: row for d, row in zip(digests, rows.tolist(), strict=True) if d not in known}
            if new:
                if not packed:
                    contents.unlink(missing_ok=True)
                pack.parent.mkdir(parents=True, exist_ok=True)
                pack.touch()
                with pack.open("r+b") as file:
                    file.seek(len(packed) * each)  # over what an interrupted run left unlisted
                    for pixels in self._transformed(list(new.values()), TestTransform(size, size)):
                        file.write(pixels.tobytes())
                    file.flush()
                    os.fsync(file.fileno())
                packed += new
                storage.write_json(contents, "cache", {"digests": packed}, indent=None)
            # "c" gives torch the writable array that it asks for; nothing is ever written.
            mapped = np.memmap(pack, np.uint8, "c", shape=(len(packed), size, size, 3))
        slot_of = {digest: slot for slot, digest in enumerate(packed)}
        aspects = [self._index[self.ids[row]][ASPECT] for row in rows.tolist()]
        return Squares(mapped, np.array(aspects), np.array([slot_of[d] for d in digests]))
