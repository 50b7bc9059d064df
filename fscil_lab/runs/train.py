"""Training a method into a run folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fscil_lab import __version__, storage
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.data.saved import split_record
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.features.features import Features
from fscil_lab.methods import METHODS, as_method
from fscil_lab.methods.method import Method
from fscil_lab.paths import PathLike, cache_folder
from fscil_lab.runs import run as files
from fscil_lab.runs.identity import code_identity, data_identity, training_identity
from fscil_lab.runs.run import Run
from fscil_lab.runs.stages import train_network
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.control import Stopped, Watcher, as_watcher
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer


@dataclass(frozen=True)
class Plan:
    """A run that is yet to be made: full settings, and the part of the benchmark that they use."""

    method: Method
    benchmark: Benchmark
    preset: str
    seed: int
    data: str
    identity: str

    @classmethod
    def of(
        cls, benchmark: Benchmark, method: Method | type[Method] | str, preset: str, seed: int
    ) -> "Plan":
        if not isinstance(benchmark, Benchmark):
            raise FscilError(f"Give a benchmark, such as fscil_lab.benchmark({benchmark!r}).")
        if not 0 <= seed < 2**32:
            raise FscilError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
        method = as_method(method).resolve(preset, benchmark.name)
        benchmark = benchmark.subset(method.train_images, method.test_images)
        data = data_identity(benchmark)
        identity = storage.digest(data, training_identity(method, benchmark, seed))
        return cls(method, benchmark, preset, seed, data, identity)

    def folder_in(self, runs: PathLike | None) -> Path:
        root = cache_folder("runs") if runs is None else Path(runs).expanduser()
        return root / f"{self.benchmark.name}-{self.method.name}-{self.identity}"

    def open(self, folder: Path) -> Run:
        run = Run(folder, self.method)
        run.benchmark = self.benchmark
        return run


def train(
    benchmark: Benchmark,
    method: Method | type[Method] | str,
    preset: str = "quick",
    seed: int = 0,
    *,
    out: PathLike | None = None,
    runs: PathLike | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: bool | Watcher = True,
) -> Run:
    """Train on the base classes, go through the later sessions, and store it all.

    An interrupted run resumes. With `out`, that is the run's folder, and a finished or different
    run there is refused. Otherwise the run gets a folder under `runs` (by default in the cache)
    that is named by its identity, so the same call later returns at once.
    """
    runtime = Runtime.pick(device, precision)
    plan = Plan.of(benchmark, method, preset, seed)
    folder = plan.folder_in(runs) if out is None else Path(out).expanduser()
    return carry_out(plan, folder, runtime, as_watcher(progress), reuse=out is None)


def carry_out(plan: Plan, folder: Path, runtime: Runtime, watcher: Watcher, reuse: bool) -> Run:
    with storage.locked(folder, wait=False):
        if not (reuse and files.finished(folder)):
            _claim(folder, plan)
            try:
                _train_into(folder, plan, runtime, watcher)
            except FscilError as error:
                # With nothing to resume, leave the folder free for a corrected command.
                if not isinstance(error, Stopped) and not (folder / files.CHECKPOINT).exists():
                    for name in files.FILES:
                        (folder / name).unlink(missing_ok=True)
                raise
    return plan.open(folder)


def _claim(folder: Path, plan: Plan) -> None:
    """Make sure that training into `folder` overwrites nothing."""
    elsewhere = "Choose another folder, or delete this one."
    if folder.is_file():
        raise FscilError(f"{folder} is a file, and a run needs a folder.")
    if files.finished(folder):
        raise FscilError(f"{folder} already holds a finished run. {elsewhere}")
    if (folder / files.RECORD).exists():
        stored, wanted = storage.read_json(folder / files.RECORD, "run"), _record(plan)
        if stored["identity"] != plan.identity:
            old, new = (
                {k: r[k] for k in ("method", "seed")} | r["settings"] for r in (stored, wanted)
            )
            changed = [f"{key} was {old[key]}" for key in old if new.get(key, old[key]) != old[key]]
            cause = (
                ", ".join(changed[:5]) or "its data, its method's code or Python's version differ"
            )
            raise FscilError(f"{folder} holds another, unfinished run ({cause}). {elsewhere}")
    elif taken := [name for name in files.FILES if (folder / name).exists()]:
        raise FscilError(f"{folder} already holds {taken[0]}. {elsewhere}")
    else:
        storage.write_json(folder / files.RECORD, "run", _record(plan))


def _record(plan: Plan) -> dict[str, Any]:
    method = plan.method
    return {
        "identity": plan.identity,
        "code": code_identity(method),
        "method": method.name,
        "title": method.title,
        "built_in": METHODS.get(method.name) is type(method),
        "own_head": type(method).learner is not Method.learner,
        "preset": plan.preset,
        "seed": plan.seed,
        "settings": method.model_dump(mode="json"),
        "data": plan.benchmark.title,
        "fscil_lab": __version__,
        "torch": str(torch.__version__),
    }


def _train_into(folder: Path, plan: Plan, runtime: Runtime, watcher: Watcher) -> None:
    method, benchmark = plan.method, plan.benchmark
    checkpoint = Checkpoint(folder / files.CHECKPOINT, plan.identity)
    trainer = Trainer(runtime, plan.seed, watcher, checkpoint)
    network, training = train_network(method, benchmark, trainer)
    encoder = network.encoder
    encoder.history = replace(
        encoder.history,
        name=method.label,
        scale=f"{plan.preset} preset, {method.epochs} epochs, seed {plan.seed}",
        dataset=benchmark.name,
        classes=benchmark.classes[: benchmark.protocol.base],
        pictures=np.unique(benchmark.images.digests(benchmark.base)),
    )
    features = Features(encoder, benchmark, method.mirror, runtime.device)
    result = run_sessions(method.learner(network, features, trainer), features)

    encoder.save(folder / files.ENCODER)
    storage.write_tensors(folder / files.PARTS, "network", method.kept_state(network))
    storage.write_json(folder / files.SPLIT, "split", split_record(benchmark))
    record = _record(plan) | training | {"encoder": encoder.fingerprint()}
    storage.write_json(folder / files.RECORD, "run", record)
    result.save(folder)
    for session in range(benchmark.protocol.sessions + 1):
        checkpoint.of_session(session).path.unlink(missing_ok=True)
