"""Making a seeded train / test split that keeps copies and related photos together."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fscil_lab.datasets.protocol import by_class
from fscil_lab.datasets.tables import read_columns, read_text
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.copies import copies
from fscil_lab.images.walk import Finder, folded


@dataclass(frozen=True)
class Splitting:
    """How a folder is read, and split where it has no split of its own."""

    seed: int = 0
    groups: Path | None = None
    """A table with the columns `filename` and `group`, or PlantVillage's `leaf-map.json`."""
    pattern: str | None = None
    """A regular expression. Files whose names give the same match show the same subject."""

    classes: str | None = None
    """Which reading of a folder to take, as for `read_layout`."""
    skip_broken: bool = False
    look_alikes: bool = False
    """Distinct photos may look the same, so only identical ones count as copies."""

    def group(self, ids: Sequence[str], signatures: np.ndarray) -> np.ndarray:
        """(N,) equal for rows that are linked, however indirectly, by picture or by subject."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        first: dict[object, int] = {}
        keys = [*enumerate(map(bytes, signatures)), *self._named(ids), *self._matched(ids)]
        links = np.array([(row, first.setdefault(key, row)) for row, key in keys])
        distinct = np.unique(
            links[: len(ids), 1]
        )  # or a thousand blank frames make a million pairs
        links = np.vstack([links, distinct[copies(signatures[distinct], signatures[distinct])]])
        graph = coo_array((np.ones(len(links)), links.T), shape=(len(ids), len(ids)))
        return connected_components(graph, directed=False)[1]

    def _named(self, ids: Sequence[str]) -> list[tuple[int, str]]:
        if self.groups is None:
            return []
        if self.groups.suffix.lower() == ".json":
            return _leaf_map(self.groups, ids)
        finder = Finder(ids)
        entries = [
            (finder.row(f), f, g) for f, g in read_columns(self.groups, ["filename", "group"])
        ]
        absent = [name for row, name, _ in entries if row is None]
        if absent and not self.skip_broken:
            raise FscilError(f"{self.groups} names files that are not there: {listing(absent)}.")
        return [(row, folded(group)) for row, _, group in entries if row is not None]

    def _matched(self, ids: Sequence[str]) -> list[tuple[int, tuple]]:
        if self.pattern is None:
            return []
        try:
            pattern = re.compile(self.pattern, re.IGNORECASE)
        except re.error as error:
            raise FscilError(f"The group pattern {self.pattern!r} is not valid: {error}.") from None
        matches = [pattern.search(folded(name.rpartition("/")[2])) for name in ids]
        if not any(matches):
            raise FscilError(f"The group pattern {self.pattern!r} matches no file name.")
        return [(row, found.groups() or (found[0],)) for row, found in enumerate(matches) if found]


def _leaf_map(path: Path, ids: Sequence[str]) -> list[tuple[int, str]]:
    """It maps the end of a file's name to `<class>:::<leaf>`, for each class that has that name."""
    try:
        leaves = dict(json.loads(read_text(path)))
    except (json.JSONDecodeError, TypeError) as error:
        raise FscilError(f"{path} is not a leaf map ({error}).") from None
    named = [
        (row, leaf)
        for row, file in enumerate(map(Path, ids))
        for leaf in leaves.get(file.stem.split("___")[-1].lower().strip(), [])
        if leaf.startswith(f"{file.parent.name}:::")
    ]
    if not named:
        raise FscilError(f"{path} names none of these images.")
    return named


def without_repeats(
    rows: np.ndarray, labels: np.ndarray, digests: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each picture in each class; and for every row, that first one."""
    seen: dict[tuple[int, int], int] = {}
    keys = zip(labels[rows].tolist(), digests[rows].tolist(), rows.tolist(), strict=True)
    first = np.array([seen.setdefault((label, digest), row) for label, digest, row in keys])
    return rows[first == rows], first


def split_groups(
    rows: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    seed: int,
    test_count: Callable[[int], int],
) -> tuple[np.ndarray, np.ndarray]:
    """(train, test). Whole groups of a class of n go to the test set, up to `test_count(n)`."""
    on_test: dict[int, bool] = {}
    for members in by_class(rows, labels, labels.max() + 1):
        # Afresh for each class, so that adding a class leaves the others' split alone.
        shuffled = groups[np.random.default_rng(seed).permutation(members)].tolist()
        sizes = dict(zip(*np.unique(shuffled, return_counts=True), strict=True))
        taken = sum(size for group, size in sizes.items() if on_test.get(group))
        for group in dict.fromkeys(shuffled):
            if group not in on_test:
                fits = taken + sizes[group] <= test_count(len(members))
                on_test[group] = fits or (not taken and sizes[group] < len(members) / 2 + 1)
                taken += sizes[group] * on_test[group]
    tested = np.array([on_test[group] for group in groups[rows].tolist()], dtype=bool)
    return rows[~tested], rows[tested]
