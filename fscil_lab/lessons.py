"""What the notebooks need: their one setting, exercises, and a copy that a user can edit."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fscil_lab import storage
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.paths import PathLike, bundled

if TYPE_CHECKING:
    from fscil_lab.datasets.benchmark import Benchmark

COPIED = ".copied.json"
AGAIN = "Try again, or unfold the solution."


@dataclass(frozen=True, repr=False)
class Lesson:
    preset: str
    benchmark: "Benchmark"

    @property
    def runs(self) -> Path:
        """The folder that the lessons train into, and that notebook 11 reads."""
        (folder := output("runs")).mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def lighter(self) -> dict[str, Any]:
        """Settings that keep a notebook of many runs short: smaller leaves."""
        return (
            {"image_size": 24} if (self.preset, self.benchmark.name) == ("quick", "leaves") else {}
        )

    def __repr__(self) -> str:
        return f"Preset {self.preset} on {self.benchmark!r}"


def lesson(preset: str = "quick", dataset: PathLike = "auto") -> Lesson:
    """A notebook's preset and data, as `.preset` and `.benchmark`.

    Args:
        preset: `FSCIL_LAB_PRESET` overrides it, which is how the tests run the notebooks small.
        dataset: a name or a folder. `auto` is real CIFAR-100 if it is on this machine or the
            preset is `paper` (it is then downloaded), and else the synthetic `leaves`.
    """
    from fscil_lab.datasets import registry
    from fscil_lab.methods.presets import PRESETS

    preset = os.environ.get("FSCIL_LAB_PRESET") or preset
    check_choice("preset", preset, PRESETS)
    if dataset == "auto":
        real = preset == "paper" or registry.available("cifar100")
        dataset = registry.NAMED + ("cifar100" if real else "leaves")
    return Lesson(preset, registry.benchmark(dataset))


def output(name: str) -> Path:
    """The path for a file `name` that a notebook writes: beside it, or under `FSCIL_LAB_OUTPUT`."""
    return Path(os.environ.get("FSCIL_LAB_OUTPUT", ""), name)


class Verdict(str):
    def __repr__(self) -> str:
        return str(self)


def check(answer: Any, expected: Any, tolerance: float | None = None) -> str:
    """Mark an exercise: say whether `answer` is `expected`, and if not, give a hint.

    Whole numbers must be exact, and others within 0.1%, unless a relative `tolerance` is given.
    """
    import numpy as np

    if answer is None:
        return Verdict("Not answered yet.")
    given, wanted = (np.asarray(getattr(x, "detach", lambda x=x: x)()) for x in (answer, expected))
    if given.shape != wanted.shape:
        return Verdict(f"Not yet: its shape should be {wanted.shape}, not {given.shape}.")
    if wanted.dtype.kind not in "iuf":
        return Verdict("Right." if np.array_equal(given, wanted) else f"Not yet. {AGAIN}")
    if given.dtype.kind not in "iuf":
        return Verdict("Not yet: the answer is a number, without quotes or a unit.")
    is_count = wanted.dtype.kind in "iu"
    relative = tolerance if tolerance is not None else 0 if is_count else 1e-3

    def near(value: Any, within: float = relative) -> bool:
        return np.allclose(value, wanted, within, 1e-6)

    # A score that is right to the two decimals that we print is right.
    rounded = not is_count and np.array_equal(given, wanted.round(2)) and near(given, 0.02)
    if near(given) or rounded:
        return Verdict("Right.")
    hints = {
        "That is in percent, and a share from 0 to 1 is asked for.": near(given / 100, 0.02),
        "That is a share from 0 to 1, and percent is asked for.": near(given * 100, 0.02),
        "Check the sign.": near(-given, 0.02),
        "It is close, but a count must be exact.": is_count and near(given, 0.02),
        "It is close: keep more digits.": near(given, 0.02),
        "It is too high.": bool((given > wanted).all()),
        "It is too low.": bool((given < wanted).all()),
        "": True,
    }
    hint = next(hint for hint, fits in hints.items() if fits)
    return Verdict(" ".join(filter(None, ["Not yet.", hint, AGAIN])))


def demo_photos(folder: PathLike) -> Path:
    """Write synthetic leaves into `folder`: `week 1` and `week 2` to learn, `unsorted` to try.

    They are of cultivars that the shipped `leaves` encoders have never seen.
    """
    from PIL import Image

    from fscil_lab.datasets import leaves

    catalog, folder = leaves.generate(0), Path(folder)
    pixels: Any = catalog.images
    for label in range(20, 25):
        rows, name = (catalog.labels == label).nonzero()[0], catalog.classes[label]
        week = folder / f"week {1 + (label > 22)}" / name
        paths = [week / f"shot {n}.png" for n in range(1, 6)]
        paths += [folder / "unsorted" / f"{name}, photo {n}.png" for n in (1, 2)]
        for row, path in zip(rows, paths, strict=False):
            if not path.exists():
                with storage.atomic(path) as file:
                    Image.fromarray(pixels.pixels[row]).save(file, "PNG")
    return folder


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
