"""Finding images and classes in folders, past the litter that computers leave in them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from fscil_lab.errors import FscilError, listing

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
SUFFIXES |= {".bmp", ".gif", ".ppm", ".pgm"}
LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}
MAX_IMAGES = 2_000_000  # ImageNet-1k has 1.3 million


def folded(name: str) -> str:
    """Equal for names that differ only in case, in how macOS stores accents, or in a hard space."""
    return unicodedata.normalize("NFKC", name).casefold()


def natural_key(name: str) -> tuple[list[int | str], str]:
    """Sorts `2` before `10`, whatever the case."""
    parts = re.split(r"(\d+)", folded(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def children(folder: Path) -> dict[str, Path]:
    """What a folder holds, by folded name."""
    inside = sorted(folder.iterdir()) if folder.is_dir() else []
    return {folded(path.name): path for path in inside if not _is_litter(path.name)}


def image_files(root: Path) -> list[str]:
    """The images anywhere under `root`, as relative POSIX paths in natural order."""
    found: list[str] = []

    def visit(folder: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link that points back up
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_litter(entry.name):
                    continue
                if entry.is_dir():
                    visit(entry.path, f"{prefix}{entry.name}/", above | {real})
                elif entry.name[entry.name.rfind(".") :].lower() in SUFFIXES:
                    found.append(prefix + entry.name)
                    if len(found) > MAX_IMAGES:
                        raise FscilError(f"{root} holds over {MAX_IMAGES:,} images, the limit.")

    if not root.is_dir():
        raise FscilError(f"There is no folder {root}.")
    visit(str(root), "", frozenset())
    # By stem first, so that saving a photo in another format does not move it.
    return sorted(found, key=lambda path: (natural_key(path.rpartition(".")[0]), path))


def by_folder(paths: Sequence[str], depth: int = 0) -> dict[str, list[str]]:
    """Paths by the name of their folder at `depth`, in natural order. Loose files are left out."""
    grouped = defaultdict(list)
    for path in paths:
        parts = path.split("/")
        if len(parts) > depth + 1:
            grouped[unicodedata.normalize("NFC", parts[depth])].append(path)
    return {name: grouped[name] for name in sorted(grouped, key=natural_key)}


def unwrapped(root: Path) -> tuple[Path, list[str]]:
    """The folder that holds the class folders, and its images. Unzipping often adds a level."""
    paths = image_files(root)
    while len(folders := by_folder(paths)) == 1:
        (inside,) = folders.values()
        if len(by_folder(inside, 1)) < 2 and not all(path.count("/") > 1 for path in inside):
            break  # a single class
        root, paths = root / inside[0].split("/")[0], [path.split("/", 1)[1] for path in inside]
    return root, paths


def locate(root: Path, names: str, holds_it: Callable[[Path], bool]) -> Path | None:
    """The first folder that `holds_it`: `root`, or one below it whose path matches `names`."""
    if root.is_dir() and holds_it(root):
        return root
    for name, path in children(root).items():
        if re.fullmatch(names, name) and (found := locate(path, names, holds_it)):
            return found
    return None


class Finder:
    """Matches the names in a list to files: by file name, whatever the case or leading folders."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.exact = {path: row for row, path in enumerate(paths)}
        self.paths = paths
        self.by_ending = defaultdict(list)
        for row, path in enumerate(paths):
            parts = folded(path).split("/")
            for start in range(len(parts)):
                self.by_ending["/".join(parts[start:])].append(row)

    def row(self, name: str) -> int | None:
        """The row of the file that shares the longest ending with `name`, if any does."""
        if name in self.exact:
            return self.exact[name]
        parts = folded(name).replace("\\", "/").split("/")
        for start in range(len(parts)):
            rows = self.by_ending.get("/".join(parts[start:]), [])
            if len(rows) > 1:
                options = listing([self.paths[row] for row in rows], 5)
                raise FscilError(f"{name!r} could be any of {options}. Give its folder too.")
            if rows:
                return rows[0]
        return None

    def path(self, name: str) -> str:
        """The file's real path. An absent one keeps its name, and is reported when it is read."""
        row = self.row(name)
        return name if row is None else self.paths[row]
