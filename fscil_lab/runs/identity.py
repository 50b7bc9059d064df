"""What makes two runs the same: settings, seed, data, precision, our code and the user's."""

import sys
from dataclasses import dataclass
from pathlib import Path

from fscil_lab import storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.methods.method import Method
from fscil_lab.snapshot import Snapshot, is_users

PACKAGE = Path(__file__).resolve().parents[1]
TRAINING_CODE = ("images", "encoders", "features", "heads", "training", "methods", "evaluation")


def _sources() -> str:
    files = sorted(path for part in TRAINING_CODE for path in (PACKAGE / part).glob("*.py"))
    return storage.digest(*(path.read_text("utf-8") for path in files))


_AS_IMPORTED = _sources()


def package_code() -> str:
    """As imported and as it is now: after an edit, either may be what runs."""
    return storage.digest(sorted({_AS_IMPORTED, _sources()}))


def _patches() -> tuple[list, str | None]:
    """The constants of our methods, and any function of theirs that a cell has replaced."""
    modules = [
        m for name, m in sorted(sys.modules.items()) if name.startswith("fscil_lab.methods.")
    ]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    owners = [*modules, *(c for c in classes if c.__module__.startswith("fscil_lab."))]
    members = [(name, value) for owner in owners for name, value in vars(owner).items()]
    constants = [(n, v) for n, v in members if n.isupper() and isinstance(v, int | float)]
    replaced = [
        n
        for n, v in members
        if callable(v) and is_users(getattr(v, "__module__", "") or "fscil_lab")
    ]
    return constants, f"fscil_lab's {replaced[0]} has been replaced" if replaced else None


@dataclass(frozen=True)
class Frozen:
    """A method with all its settings, as it was when its run was asked for."""

    snapshot: Snapshot[Method]
    package: str
    identity: str
    doubt: str | None
    """Why an edit might go unnoticed. No stored run is then reused."""

    @classmethod
    def of(cls, method: Method) -> "Frozen":
        snapshot, package, (constants, patched) = Snapshot.of(method), package_code(), _patches()
        identity = storage.digest(snapshot.identity, package, constants)
        return cls(snapshot, package, identity, snapshot.doubt or patched)

    def training_identity(self, benchmark: Benchmark, seed: int, precision: str | None) -> str:
        """Covers all that the trained weights depend on. No `precision` asks for the device's."""
        images, labels = (
            benchmark.images.fingerprint(benchmark.base),
            benchmark.labels[benchmark.base],
        )
        return storage.digest(self.identity, seed, precision, images, labels.tobytes())


def data_identity(benchmark: Benchmark) -> str:
    """Covers all the images that a result depends on, so it names every broken one at once."""
    rows = benchmark.used_rows()
    return storage.digest(
        [benchmark.title, benchmark.classes, str(benchmark.protocol), len(benchmark.test)],
        benchmark.images.fingerprint(rows),
        benchmark.images.fingerprint(benchmark.shots.ravel()),
        benchmark.labels[rows].tobytes(),
    )
