"""Finding images in folders, past the litter that computers leave in them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fscil_lab.errors import FscilError, listing
from fscil_lab.images.decode import UNSUPPORTED, is_image

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
SUFFIXES |= {".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
TABLES = {".csv", ".tsv", ".txt"}
NO_PICTURES = {".json", ".xml", ".md", ".yaml", ".npy", ".mat", ".xmp", ".db", ".ini"}
SPREADSHEETS = {".xlsx", ".xls", ".ods"}
LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}
MAX_IMAGES = 2_000_000  # ImageNet-1k has 1.3 million


def readable_name(name: str) -> str:
    """The one spelling of a name, however a file system stores its accents.

    Bytes that are not UTF-8 are from an old archive, and are read as Windows' Western letters.
    """
    if re.search("[\udc80-\udcff]", name):
        name = name.encode(errors="surrogateescape").decode("cp1252", "replace")
    return unicodedata.normalize("NFC", name).strip()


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


@dataclass
class Contents:
    """What lies anywhere under a folder, as relative POSIX paths."""

    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    """Text files and spreadsheets, which may hold labels."""
    unsupported: list[str] = field(default_factory=list)
    """Pictures in a format that is not read, and links that lead nowhere."""


def walk(root: Path) -> Contents:
    """It follows links. Images come in natural order."""
    found = Contents()

    def visit(folder: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link that points back up
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                name, suffix = prefix + entry.name, entry.name[entry.name.rfind(".") :].lower()
                if _is_litter(entry.name):
                    continue
                if entry.is_dir():
                    visit(entry.path, f"{name}/", above | {real})
                elif suffix in SUFFIXES:
                    found.images.append(name)
                elif suffix in TABLES or suffix in SPREADSHEETS:
                    found.tables.append(name)
                elif suffix in UNSUPPORTED or (entry.is_symlink() and not entry.is_file()):
                    found.unsupported.append(name)
                elif suffix not in NO_PICTURES and entry.is_file() and is_image(entry.path):
                    found.images.append(name)
                if len(found.images) > MAX_IMAGES:
                    raise FscilError(f"{root} holds over {MAX_IMAGES:,} images, the limit.")

    if not root.is_dir():
        raise FscilError(f"There is no folder {root}.")
    visit(str(root), "", frozenset())
    # By stem first, so that saving a photo in another format does not move it.
    found.images.sort(key=lambda path: (natural_key(without_suffix(path)), path))
    found.tables.sort()
    found.unsupported.sort()
    return found


def image_files(root: Path) -> list[str]:
    return walk(root).images


def without_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    return stem if dot and f".{suffix.lower()}" in SUFFIXES else path


def by_folder(paths: Sequence[str], depth: int = 0) -> dict[str, list[str]]:
    """Paths by the name of their folder at `depth`, in natural order. Loose files are left out."""
    grouped = defaultdict(list)
    for path in paths:
        parts = path.split("/")
        if len(parts) > depth + 1:
            grouped[parts[depth]].append(path)
    named: dict[str, list[str]] = defaultdict(list)
    for name, files in grouped.items():
        named[readable_name(name)] += files
    return {name: named[name] for name in sorted(named, key=natural_key)}


def wrapping_folders(paths: Sequence[str]) -> str:
    """The levels, such as `download/photos/`, that unzipping has put around the class folders."""
    prefix = ""
    while len(folders := by_folder(paths)) == 1:
        (inside,) = folders.values()
        if len(by_folder(inside, 1)) < 2 and not all(path.count("/") > 1 for path in inside):
            break  # a single class
        prefix += inside[0].split("/")[0] + "/"
        paths = [path.split("/", 1)[1] for path in inside]
    return prefix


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

    def rows(self, name: str) -> list[int]:
        """Of the files that share the longest ending with `name`."""
        if name in self.exact:
            return [self.exact[name]]
        parts = folded(name).replace("\\", "/").split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((self.by_ending[end] for end in endings if end in self.by_ending), [])

    def row(self, name: str) -> int | None:
        """The one such row, if there is any."""
        if len(rows := self.rows(name)) > 1:
            options = listing([self.paths[row] for row in rows], 5)
            raise FscilError(f"{name!r} could be any of {options}. Give its folder too.")
        return rows[0] if rows else None

    def path(self, name: str) -> str:
        """The file's real path. An absent one keeps its name, and is reported when it is read."""
        row = self.row(name)
        return name if row is None else self.paths[row]
