"""Data sets whose sides are given as `filename,label` tables, as in CEC's family of code."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.label_tables import several_classes
from fscil_lab.datasets.tables import read_columns
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.files import FileImages
from fscil_lab.images.walk import Finder, children, folded, image_files
from fscil_lab.storage import digest

Entries = Sequence[tuple[str, ...]]
"""(file name, class name) of each image."""


def split_tables(folder: Path) -> tuple[Path, Path] | None:
    """`train.csv` and `test.csv`, in `split/` or in the folder itself."""
    inside = children(children(folder).get("split", folder))
    if "train.csv" in inside and "test.csv" in inside:
        return inside["train.csv"], inside["test.csv"]
    return None


def read_split(folder: Path) -> tuple[Entries, Entries]:
    train, test = (read_columns(path, ["filename", "label"]) for path in split_tables(folder) or ())
    return train, test


def names_digest(names: Iterable[str]) -> str:
    """Recognises a published list of files without our holding a copy of it."""
    return digest([folded(name.rpartition("/")[2]) for name in names])


def listed_catalog(
    root: Path, classes: Sequence[str], train: Entries, test: Entries, **about: Any
) -> Catalog:
    """Trusts the lists, not a folder listing: copies often hold extra files."""
    label = {name: index for index, name in enumerate(classes)}
    unknown = sorted({name for _, name in (*train, *test)} - set(label))
    if unknown:
        raise FscilError(f"{root}: no training image is listed for {listing(unknown, 10)}.")
    finder = Finder(image_files(root))
    ids = [finder.path(file) for file, _ in (*train, *test)]
    first: dict[str, str] = {}
    for file, (_, name) in zip(ids, (*train, *test), strict=True):
        if first.setdefault(file, name) != name:
            raise several_classes(root, file, [first[file], name])
    if twice := sorted(set(ids[: len(train)]) & set(ids[len(train) :])):
        raise FscilError(f"{root}: listed for both training and test: {listing(twice, 10)}.")
    once = np.sort(np.unique(ids, return_index=True)[1])  # however often a file is spelt anew
    return Catalog(
        classes=classes,
        images=FileImages(root, ids),
        labels=np.array([label[name] for _, name in (*train, *test)]),
        train=once[once < len(train)],
        test=once[once >= len(train)],
        **about,
    )
