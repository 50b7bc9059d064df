"""CIFAR-100 (Krizhevsky, 2009): 60 base classes, then 8 sessions of 5."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.download import Report, fetch_archive
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.errors import FscilError
from fscil_lab.images.source import ArrayImages

FOLDER = "cifar-100-python"
TITLE = "CIFAR-100"
PROTOCOLS = (Protocol(60, 5, 5, 8),)
TRAIN, TEST = 50_000, 10_000


def row_ids() -> list[str]:
    """Training images go by their official row number, as in the field's lists."""
    return [*map(str, range(TRAIN)), *(f"test/{row}" for row in range(TEST))]


def present(root: Path) -> bool:
    return root.name == FOLDER or (root / FOLDER).is_dir()


def fetch(root: Path, report: Report | None = None) -> None:
    from torchvision.datasets import CIFAR100

    fetch_archive(CIFAR100.url, CIFAR100.tgz_md5, FOLDER, root, report)


def load(root: Path, splitting: Splitting) -> Catalog:
    if not present(root):
        fetch(root)
    return _read(root.parent if root.name == FOLDER else root)


@lru_cache(maxsize=1)
def _read(root: Path) -> Catalog:
    from torchvision.datasets import CIFAR100

    try:
        # The files are pickles; torchvision checks their MD5 sums before it opens them.
        train, test = CIFAR100(root, train=True), CIFAR100(root, train=False)
    except RuntimeError:
        raise FscilError(
            f"{root / FOLDER} is incomplete or damaged: train, test and meta must have the "
            "published MD5 sums. Delete the folder to download it again."
        ) from None
    return Catalog(
        name="cifar100",
        title=TITLE,
        classes=train.classes,
        images=ArrayImages(
            np.ascontiguousarray(np.concatenate([train.data, test.data])), row_ids()
        ),
        labels=np.array(train.targets + test.targets),
        train=np.arange(TRAIN),
        test=np.arange(TRAIN, TRAIN + TEST),
        protocols=PROTOCOLS,
        published=True,
    )
