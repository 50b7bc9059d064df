"""PlantVillage (Hughes, Salathé and Mohanty): 38 kinds of healthy and diseased leaves."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.folder import split_classes
from fscil_lab.datasets.layout import Layout
from fscil_lab.datasets.listed import listed_catalog, read_split, split_tables
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.errors import FscilError
from fscil_lab.images.walk import by_folder, children, folded, image_files, locate

TITLE = "PlantVillage"
CLASSES, TRAIN = 38, 100
PROTOCOLS = (Protocol(23, 5, 5, 3), Protocol(20, 3, 5, 6))  # SSFE-Net's Tables 3 and 9
# The images of each class in the whole data set, in SSFE-Net's order of arrival.
# fmt: off
CLASS_SIZES = (
    5507, 630, 621, 275, 1645, 1502, 854, 1052, 513, 1192, 1162, 985, 1180,
    1383, 423, 1076, 2297, 360, 997, 1478, 1000, 152, 1000, 371, 5090, 1835,
    456, 1109, 2127, 1000, 1591, 1909, 952, 1771, 1676, 1404, 373, 5357,
)
# fmt: on


def find(root: Path) -> Path | None:
    def holds_it(folder: Path) -> bool:
        tables = split_tables(folder) and "images" in children(folder)
        return bool(tables and "mini" not in folded(folder.name)) or any(
            "___" in name and path.is_dir() for name, path in children(folder).items()
        )

    # Not `grayscale` or `segmented`, which are the same photographs again.
    return locate(root, r"plant[-_ ]?village.*|raw|color", holds_it)


def present(root: Path) -> bool:
    return find(root) is not None


def load(root: Path, splitting: Splitting) -> Catalog:
    folder = find(root)
    if folder is None:
        raise FscilError(
            f"PlantVillage is not in {root}. Its makers publish no archive with a checksum: clone "
            "https://github.com/spMohanty/PlantVillage-Dataset (about 2 GB) into that folder. "
            "Only its raw/color is used."
        )
    if split_tables(folder):
        train, test = read_split(folder)
        classes = list(dict.fromkeys(name for _, name in train))
        about = {"name": "plantvillage", "title": TITLE, "protocols": PROTOCOLS}
        return listed_catalog(folder, classes, train, test, note="split by its tables", **about)

    files = image_files(folder)
    if any(re.search(r"_(90deg|180deg|270deg|flipLR|flipTB)", file) for file in files):
        raise FscilError(
            f"{folder} holds rotated and flipped twins of its photos, which would leak into the "
            "test set. Use the original raw/color."
        )
    found = {name: paths for name, paths in by_folder(files).items() if "__" in name or "," in name}
    if len(found) != CLASSES:
        raise FscilError(
            f"{folder} has {len(found)} of PlantVillage's {CLASSES} classes. To run it as a plain "
            "folder, give its path in place of the name plantvillage."
        )
    in_order = {name: found[name] for name in _in_order(found)}
    catalog = split_classes(
        "plantvillage",
        TITLE,
        Layout(folder, in_order),
        splitting,
        lambda count: max(1, count - TRAIN),
    )
    return replace(catalog, protocols=PROTOCOLS)


def _in_order(names: Iterable[str]) -> list[str]:
    """SSFE-Net's order of arrival: orange, then the others alphabetically."""
    return sorted(names, key=lambda name: (not folded(name).startswith("orange"), folded(name)))


def paper_test_sizes(benchmark: Benchmark) -> np.ndarray | None:
    """(C,) test images that SSFE-Net has of each class: all that it does not train on.

    Weighting each class's accuracy by them makes a smaller test set comparable with the paper's.
    """
    classes = benchmark.classes
    if benchmark.name != "plantvillage" or len(classes) != CLASSES or "__" not in "".join(classes):
        return None
    sizes, protocol = dict(zip(_in_order(classes), CLASS_SIZES, strict=True)), benchmark.protocol
    trained = np.where(np.arange(CLASSES) < protocol.base, TRAIN, protocol.shots)
    return np.array([sizes[name] for name in classes]) - trained
