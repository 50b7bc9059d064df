"""Where things live: the cache, downloaded data, and the files that ship with the package."""

import contextlib
import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

from fscil_lab.errors import FscilError

PathLike = str | os.PathLike[str]


def cache_root() -> Path:
    root = os.environ.get("FSCIL_LAB_CACHE") or user_cache_path("fscil_lab", appauthor=False)
    return Path(root).expanduser()


def cache_folder(*parts: str) -> Path:
    """A path under `FSCIL_LAB_CACHE`, or under the user's cache folder."""
    root = cache_root()
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    if not (root.is_dir() and os.access(root, os.W_OK)):
        raise FscilError(
            f"The cache {root} cannot be written. Set FSCIL_LAB_CACHE to one that can."
        )
    return root.joinpath(*parts)


def data_folders(data: PathLike | None = None) -> list[Path]:
    """Where benchmarks are looked for; the first is where they are downloaded to."""
    if given := data or os.environ.get("FSCIL_LAB_DATA"):
        return [Path(given).expanduser()]
    # Release 0.1.0 kept them in the cache.
    return [user_data_path("fscil_lab", appauthor=False) / "datasets", cache_root() / "data"]


def bundled(*parts: str) -> Path:
    """A path under `data/` or `notebooks/`: inside a wheel's package, or beside a checkout's."""
    package = Path(__file__).resolve().parent
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent
    return root.joinpath(*parts)
