"""Copying photos into a folder for each answer."""

import filecmp
import re
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from fscil_lab import storage
from fscil_lab.classifier.answers import NOT_SURE, Prediction
from fscil_lab.datasets.layout import class_key
from fscil_lab.errors import FscilError

UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_name(label: str) -> str:
    """One that is safe on any system. A name that had to change gets a mark of the original."""
    safe = UNSAFE.sub("_", label).encode("utf-8", "replace")[:200].decode("utf-8", "ignore")
    if safe == label and class_key(label) != NOT_SURE and not WINDOWS_DEVICES.fullmatch(label):
        return label
    return f"{safe.replace('.', '_')} ({storage.digest(label)[:6]})"


def sort_into(answers: Iterable[Prediction], folder: Path) -> int:
    """Returns how many were copied. A photo that is there already is left as it is."""
    answers, copied = list(answers), 0
    if absent := [answer.path for answer in answers if not Path(answer.path).is_file()]:
        raise FscilError(f"Only files can be sorted, and {absent[0]} is none.")
    for answer in answers:
        source = Path(answer.path)
        into = folder / (folder_name(answer.label) if answer.sure else NOT_SURE)
        with storage.locked(into):
            for number in count(1):
                target = into / f"{source.stem}{f' ({number})' * (number > 1)}{source.suffix}"
                if not (target.exists() or target.is_symlink()):
                    with source.open("rb") as original, storage.atomic(target) as copy:
                        shutil.copyfileobj(original, copy)
                    shutil.copystat(source, target)
                    copied += 1
                    break
                if target.is_file() and filecmp.cmp(source, target, shallow=False):
                    break
    return copied
