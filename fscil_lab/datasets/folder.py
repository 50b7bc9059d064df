"""Any directory with a folder for each class, with or without `train/` and `test/`."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.splitting import Splitting, split_sides, without_repeats
from fscil_lab.errors import FscilError
from fscil_lab.images.files import FileImages
from fscil_lab.images.walk import by_folder, folded, natural_key, unwrapped

TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")  # the first that is there


def held_out(count: int) -> int:
    """30% of a class, but at least one image, and fewer if that leaves five to learn from."""
    return max(1, min(round(0.3 * count), count - 5))


def class_folders(root: Path) -> tuple[Path, dict[str, list[str]], set[str] | None]:
    """The true root, each class's files, and the test files if the folder has its own split."""
    root, paths = unwrapped(root)
    classes = by_folder(paths)
    # A class that happens to be called train has its photos right inside it.
    sides = {
        folded(name): by_folder(files, 1)
        for name, files in classes.items()
        if 2 * sum(file.count("/") > 1 for file in files) > len(files)
    }
    train, test = (
        next((sides[name] for name in names if name in sides), None)
        for names in (TRAIN_FOLDERS, TEST_FOLDERS)
    )
    if train is None:
        return root, classes, None
    if test is None:
        return root, train, None
    spelling = {folded(name): name for name in train}
    for name, files in test.items():
        train.setdefault(spelling.get(folded(name), name), []).extend(files)
    classes = {name: train[name] for name in sorted(train, key=natural_key)}
    return root, classes, {file for files in test.values() for file in files}


def load(root: Path, splitting: Splitting) -> Catalog:
    title = root.resolve().name
    root, classes, tested = class_folders(root)
    if len(classes) < 3:
        raise FscilError(
            f"{root} has {len(classes)} folder(s) with images. A benchmark needs a folder for "
            "each class, and at least 3 classes: two base ones and a new one."
        )
    return split_classes("folder", title, root, classes, splitting, tested=tested)


def split_classes(
    name: str,
    title: str,
    root: Path,
    classes: Mapping[str, list[str]],
    splitting: Splitting,
    test_count: Callable[[int], int] = held_out,
    tested: set[str] | None = None,
) -> Catalog:
    """Check every image, and split into train and test, or clear the `tested` ones of leaks."""
    ids = [file for files in classes.values() for file in files]
    labels = np.repeat(np.arange(len(classes)), [len(files) for files in classes.values()])
    images = FileImages(root, ids)
    digests = images.digests(np.arange(len(ids)))
    groups = splitting.group(ids, digests)
    rows = without_repeats(np.arange(len(ids)), labels, digests)
    if tested is None:
        train, test = split_sides(rows, labels, groups, splitting.seed, test_count)
        note = f"our split, seed {splitting.seed}"
    else:
        on_test = np.array([ids[row] in tested for row in rows])
        train, test = rows[~on_test], rows[on_test]
        test = test[~np.isin(groups[test], groups[train])]
        note = "the folder's own train / test split"
    if left_out := len(ids) - len(train) - len(test):
        note += f"; {left_out} repeated or related images left out"
    return Catalog(
        name, title, list(classes), images, labels, train, test, note=note, groups=groups
    )
