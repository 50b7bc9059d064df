"""CUB-200-2011 (Wah et al., 2011): 100 base bird species, then 10 sessions of 10."""

from pathlib import Path

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.download import fetch_archive
from fscil_lab.datasets.listed import listed_catalog, names_digest
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.datasets.tables import read_pairs
from fscil_lab.errors import FscilError
from fscil_lab.images.walk import children, locate

TITLE = "CUB-200"
FOLDER = "CUB_200_2011"
URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
MD5 = "97eceeb196236b17998738112f37df78"
PROTOCOLS = (Protocol(100, 10, 5, 10),)
STANDARD_SPLIT = "c87318c9a6f5e0ca"
TABLES = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")


def find(root: Path) -> Path | None:
    return locate(root, r"cub[-_]?(200)?([-_]2011)?", lambda folder: TABLES[0] in children(folder))


def present(root: Path) -> bool:
    return find(root) is not None


def load(root: Path, splitting: Splitting) -> Catalog:
    if not present(root) and not (root / FOLDER).exists():
        fetch_archive(URL, MD5, FOLDER, root)
    folder = find(root) or root / FOLDER
    inside = children(folder)
    files, labels, parts, names = (
        dict(read_pairs(inside.get(table, folder / table), number_first=True)) for table in TABLES
    )
    species = {str(number): name for number, name in sorted(names.items())}
    if not (set(files) == set(labels) == set(parts) and set(labels.values()) <= set(species)):
        counts = (len(files), len(labels), len(parts), len(names))
        found = ", ".join(f"{table} has {n} lines" for table, n in zip(TABLES, counts, strict=True))
        raise FscilError(f"The tables in {folder} do not match, so one is cut short: {found}.")
    # The standard shots are drawn from the order of the ids, not of the file names.
    train, test = (
        [(files[i], species[labels[i]]) for i in sorted(files) if parts[i] == part] for part in "10"
    )
    published = names_digest(file for file, _ in (*train, *test)) == STANDARD_SPLIT
    about = {"name": "cub200", "title": TITLE, "protocols": PROTOCOLS, "published": published}
    return listed_catalog(folder, list(species.values()), train, test, **about)
