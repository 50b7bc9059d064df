"""miniImageNet (Vinyals et al., 2016) in the FSCIL split of Tao et al., 2020."""

from dataclasses import replace
from pathlib import Path

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.listed import listed_catalog, names_digest, read_split, split_tables
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.errors import FscilError
from fscil_lab.images.decode import decode
from fscil_lab.images.depth import UnreadableImage
from fscil_lab.images.walk import locate

TITLE = "miniImageNet"
PROTOCOLS = (Protocol(60, 5, 5, 8),)
STANDARD_SPLIT = "bd4af300678aa106"
SOURCE = "https://drive.google.com/drive/folders/11LxZCQj2FRCs0JTsf_dafvTHqFn2yGSN"


def find(root: Path) -> Path | None:
    return locate(root, r"mini[-_ ]?imagenet", lambda folder: bool(split_tables(folder)))


def present(root: Path) -> bool:
    return find(root) is not None


def load(root: Path, splitting: Splitting) -> Catalog:
    folder = find(root)
    if folder is None:
        raise FscilError(
            f"miniImageNet is not in {root}. It falls under ImageNet's terms and has no plain "
            f"address: fetch miniimagenet.tar from {SOURCE} and unpack it there, to give "
            "miniimagenet/images/ and miniimagenet/split/train.csv and test.csv. A copy in class "
            "folders needs those two tables too, as its own train and val are another split."
        )
    # The standard shots are drawn from this order: by WordNet id, then by file name.
    train, test = (sorted(part, key=lambda entry: entry[::-1]) for part in read_split(folder))
    classes = sorted({name for _, name in train})
    if classes != sorted({name for _, name in test}):
        raise FscilError(
            f"The tables in {folder} split the classes ({len(classes)} are in train.csv), as "
            f"few-shot learning does. FSCIL's both hold all 100 classes: get them from {SOURCE}."
        )
    published = names_digest(file for file, _ in (*train, *test)) == STANDARD_SPLIT
    about = {"name": "miniimagenet", "title": TITLE, "protocols": PROTOCOLS, "published": published}
    catalog = listed_catalog(folder, classes, train, test, **about)
    for name in catalog.images.ids:
        if (folder / name).exists():
            try:
                width, height = decode(folder / name).size
            except UnreadableImage:
                continue  # reported with all the others, before training
            if max(width, height) <= 96:
                return replace(catalog, note=f"images already reduced to {width}×{height}")
            break
    return catalog
