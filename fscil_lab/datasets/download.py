"""Fetch and unpack an archive so that a failure leaves nothing behind."""

import tarfile
import tempfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlretrieve

from tqdm import tqdm

from fscil_lab.errors import FscilError

Report = Callable[[int, int], None]
"""Told the bytes so far, and their total or −1."""


def _download(url: str, path: Path, report: Report | None) -> None:
    with tqdm(desc=path.name, unit="B", unit_scale=True, disable=report is not None) as bar:

        def arrived(blocks: int, size: int, total: int) -> None:
            bar.total = total if total > 0 else None
            bar.update(blocks * size - bar.n)
            if report:
                report(blocks * size, total)

        urlretrieve(url, path, arrived)


def fetch_archive(
    url: str, md5: str, member: str, root: Path, report: Report | None = None
) -> None:
    """Make `root/member` from the tar archive at `url`, or from a copy of it lying in `root`."""
    from torchvision.datasets.utils import check_integrity

    root.mkdir(parents=True, exist_ok=True)
    archive = root / url.rsplit("/", 1)[1]
    with tempfile.TemporaryDirectory(dir=root, prefix=".download-") as scratch:
        if not archive.exists():
            try:
                _download(url, Path(scratch, archive.name), report)
                if not check_integrity(Path(scratch, archive.name), md5):
                    raise OSError("it arrived damaged")
            except (OSError, HTTPException) as error:
                raise FscilError(
                    f"Could not download {url} ({error}). Fetch it by hand, put it at {archive} "
                    "and try again."
                ) from None
            archive = Path(scratch, archive.name)
        elif not check_integrity(archive, md5):
            raise FscilError(f"{archive} is damaged: its MD5 is not {md5}. Delete or replace it.")
        with tarfile.open(archive) as tar:
            # Python before 3.11.4 has no filter; the archive's checksum is known in any case.
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(scratch)
        if not (root / member).exists():  # another process may have been quicker
            Path(scratch, member).rename(root / member)
