"""What the cache holds, and clearing out what can be made again."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from fscil_lab.paths import cache_root

KINDS = {
    "images": ("decoded training images", True),
    "features": ("encoders' features", True),
    "thumbnails": ("small pictures of learnt photos, for the panel", True),
    "tsne": ("t-SNE layouts", True),
    "stages": ("teachers and pre-trainings", False),
    "runs": ("runs that were given no folder", False),
    "data": ("data sets that release 0.1.0 put here", False),
}


@dataclass(frozen=True)
class Shelf:
    folder: Path
    holds: str
    prunable: bool
    """Whether it comes back by itself, with no training and no download."""

    @property
    def size(self) -> int:
        return sum(path.lstat().st_size for path in self.folder.rglob("*") if path.is_file())


def shelves() -> list[Shelf]:
    found = [Shelf(cache_root() / name, *about) for name, about in KINDS.items()]
    return [shelf for shelf in found if shelf.folder.is_dir()]


def prune() -> int:
    """Delete all that comes back by itself. Returns the bytes that were freed."""
    freed = 0
    for shelf in shelves():
        if shelf.prunable:
            before = shelf.size
            shutil.rmtree(shelf.folder, ignore_errors=True)  # Windows keeps a file that is in use
            freed += before - shelf.size
    return freed
