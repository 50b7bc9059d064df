"""Where things live: the cache, downloaded data, and the files that ship with the package."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PathLike = str | os.PathLike[str]


def cache_folder(*parts: str) -> Path:
    """A folder under `FSCIL_LAB_CACHE`, or under the user's cache folder."""
    root = os.environ.get("FSCIL_LAB_CACHE") or user_cache_path("fscil_lab", appauthor=False)
    return Path(root, *parts).expanduser()


def data_folder(data: PathLike | None = None) -> Path:
    """Where benchmarks are looked for and downloaded to."""
    return Path(data or os.environ.get("FSCIL_LAB_DATA") or cache_folder("data")).expanduser()


def bundled(*parts: str) -> Path:
    """A path under `data/` or `notebooks/`: inside a wheel's package, or beside a checkout's."""
    package = Path(__file__).resolve().parent
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent
    return root.joinpath(*parts)
