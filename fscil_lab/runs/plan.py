"""A run that is yet to be made."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from fscil_lab import __version__, storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.methods import METHODS, Method, MethodLike, as_method
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.paths import PathLike, cache_folder
from fscil_lab.runs.identity import Frozen, data_identity
from fscil_lab.runs.records import PlanRecord
from fscil_lab.runs.run import Run
from fscil_lab.snapshot import Snapshot
from fscil_lab.training.runtime import PRECISIONS


def for_training(method: Method) -> Method:
    """Without the settings that only score, so that they cannot change what is trained."""
    return method.replace(head="ncm", mirror=False, test_zoom=1, test_images=0)


@dataclass(frozen=True)
class Plan:
    """A snapshot of a method with its full settings, and the part of a benchmark that they use."""

    frozen: Frozen
    benchmark: Benchmark
    precision: str | None
    data: str
    record: PlanRecord

    @classmethod
    def of(
        cls,
        benchmark: Benchmark,
        method: MethodLike,
        preset: str,
        seed: int,
        precision: str | None = None,
    ) -> "Plan":
        if not 0 <= seed < 2**32:
            raise FscilError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
        if precision is not None:
            check_choice("precision", precision, PRECISIONS)
        method = as_method(method).resolve(preset, benchmark.name)
        if isinstance(method, Incremental):
            method = method.planned_for(benchmark.protocol)
        frozen = Frozen.of(method)
        benchmark = benchmark.subset(method.train_images, method.test_images)
        data, built_in = data_identity(benchmark), METHODS.get(method.name) is type(method)
        training = Frozen.of(for_training(method)).training_identity(benchmark, seed, precision)
        record = PlanRecord(
            identity=storage.digest(data, frozen.training_identity(benchmark, seed, precision)),
            code=frozen.package if built_in else Snapshot.of(type(method)).identity,
            training=training,
            method=method.name,
            title=method.title,
            built_in=built_in,
            preset=preset,
            seed=seed,
            settings=method.model_dump(mode="json", fallback=repr),
            data=benchmark.title,
            fscil_lab=__version__,
            torch=str(torch.__version__),
        )
        return cls(frozen, benchmark, precision, data, record)

    @property
    def identity(self) -> str:
        return self.record["identity"]

    def method(self) -> Method:
        """A fresh copy, which no later edit and no other run has touched."""
        return self.frozen.snapshot.restore()

    @cached_property
    def _name(self) -> str:
        """In doubt, a folder of its own: nothing is then reused, and nothing overwritten."""
        suffix = f"-{secrets.token_hex(3)}" if self.frozen.doubt else ""
        return f"{self.stem}{self.identity[:10]}{suffix}"

    @property
    def stem(self) -> str:
        """How the folders of all the runs with its training begin."""
        return f"{self.benchmark.name}-{self.record['method']}-{self.record['training'][:6]}"

    def folder_in(self, runs: PathLike | None) -> Path:
        return (cache_folder("runs") if runs is None else Path(runs).expanduser()) / self._name

    def open(self, folder: Path, reused: bool = False) -> Run:
        run = Run(folder, self.method())
        run.benchmark, run.reused = self.benchmark, reused
        return run
