"""The notebooks' one setting, and copying them to where a user can edit them."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fscil_lab import storage
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.paths import PathLike, bundled

if TYPE_CHECKING:
    from fscil_lab.data.benchmark import Benchmark

COPIED = ".copied.json"


@dataclass(frozen=True, repr=False)
class Lesson:
    preset: str
    benchmark: "Benchmark"

    def __repr__(self) -> str:
        return f"Preset {self.preset} on {self.benchmark!r}"


def lesson(preset: str = "quick", dataset: PathLike = "auto") -> Lesson:
    """The scale and the data of a notebook.

    `auto` is real CIFAR-100 if it is on this machine or the preset is `paper` (it is then
    downloaded), and else the synthetic `leaves`. `FSCIL_LAB_PRESET` overrides the preset, which
    is how the tests run the notebooks small.
    """
    from fscil_lab.data import registry
    from fscil_lab.methods.presets import PRESETS

    preset = os.environ.get("FSCIL_LAB_PRESET") or preset
    check_choice("preset", preset, PRESETS)
    if dataset == "auto":
        real = preset == "paper" or registry.available("cifar100")
        dataset = registry.NAMED + ("cifar100" if real else "leaves")
    return Lesson(preset, registry.benchmark(dataset))


def copy_notebooks(folder: Path) -> list[str]:
    """Copy the notebooks, renewing only copies that were never changed. Returns those kept."""
    copied: dict[str, str] = {}
    with contextlib.suppress(FscilError):  # with no record, every notebook there counts as edited
        copied = storage.read_json(folder / COPIED, "cache")["notebooks"]
    kept = []
    for original in sorted(bundled("notebooks").glob("*.ipynb")):
        target, content = folder / original.name, original.read_bytes()
        present = storage.digest(target.read_bytes()) if target.exists() else None
        if present in (None, copied.get(target.name)):
            storage.write_bytes(target, content)
            copied[target.name] = storage.digest(content)
        elif present != storage.digest(content):
            kept.append(target.name)
    storage.write_json(folder / COPIED, "cache", {"notebooks": copied})
    return kept
