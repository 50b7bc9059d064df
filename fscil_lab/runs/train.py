"""Training a method into a run folder."""

import contextlib
import glob
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fscil_lab import storage
from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.datasets.saved import split_record
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.leaks import with_pictures
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.features.features import Features
from fscil_lab.methods import MethodLike, as_method
from fscil_lab.paths import PathLike
from fscil_lab.runs import run as files
from fscil_lab.runs.plan import Plan, for_training
from fscil_lab.runs.records import TrainingRecord
from fscil_lab.runs.run import Run
from fscil_lab.runs.stages import BaseSession, Trained, learner_of, seeded_network
from fscil_lab.training.callbacks import Callback, as_callback
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer

REPLACEMENT = ".replacement"  # where a forced run trains, so that the old one lasts until it ends


def train(
    benchmark: BenchmarkLike,
    method: MethodLike,
    preset: str = "quick",
    seed: int = 0,
    *,
    out: PathLike | None = None,
    runs: PathLike | None = None,
    device: str | None = None,
    precision: str | None = None,
    force: bool = False,
    progress: bool | Callback = True,
) -> Run:
    """Train a method on the base classes, go through the later sessions, and store it all.

    An interrupted run resumes. Without `out`, the same call later returns the stored run at once
    and says so, unless a setting, the data, or any code that the method reaches has changed.

    Args:
        benchmark: a benchmark, its name, or a folder of class folders.
        method: such as `MoTiC(lambda_moti=1.5)`, a method's class or name, or "file.py:Class".
        preset: smoke, quick, fast, best or paper. It gives the settings that were not passed.
        seed: of the first weights, the batches and the augmentation.
        out: the run's own folder. One that holds a finished or a different run is refused.
        runs: otherwise, where to make a folder for it. By default in the cache.
        device: cpu, cuda, cuda:1 or mps. By default the best that is present.
        precision: bfloat16, float16 or float32. By default the device's fastest.
        force: train again, and replace the stored run once the new one has finished.
        progress: False for silence, or a `Callback` of your own.

    Returns:
        The `Run`, with its `result` and its `encoder`.

    Example:
        >>> import fscil_lab as fl
        >>> run = fl.train("leaves", "motic", preset="smoke", progress=False)
        >>> len(run.result.sessions)
        5
    """
    runtime, method = Runtime.pick(device, precision), as_method(method)
    plan = Plan.of(as_benchmark(benchmark), method, preset, seed, precision)
    folder = plan.folder_in(runs) if out is None else Path(out).expanduser()
    return carry_out(plan, folder, runtime, as_callback(progress), out is None, force)


def carry_out(
    plan: Plan, folder: Path, runtime: Runtime, callback: Callback, reuse: bool, force: bool = False
) -> Run:
    """With `reuse`, the folder is named by the plan's identity, so what it holds is this run."""
    if reuse and plan.frozen.doubt:
        callback.announce(
            f"No stored run of {plan.record['title']} is reused: {plan.frozen.doubt}."
        )
    with storage.locked(folder, wait=reuse):
        if reuse and not force and (run := stored_run(plan, folder)):
            callback.announce(f"Reused the run in {folder}. To train again, pass force=True.")
            return run
        replacing = files.finished(folder) and (force or reuse)
        target = folder / REPLACEMENT if replacing else folder
        _claim(target, plan, force)
        twin = _same_training(plan, folder) if reuse and not (force or plan.frozen.doubt) else None
        if twin:
            callback.announce("Reused session 0 of a stored run, as only its scoring differs.")
        try:
            _train_into(target, plan, runtime, callback, force, twin)
        except BaseException:
            # With nothing to resume, leave the folder free for a corrected command.
            if not _checkpoints(target):
                _clear(target)
            raise
        if replacing:
            publish(folder, {name: (target / name).read_bytes() for name in files.FINISHED})
            shutil.rmtree(target)
    return plan.open(folder)


def stored_run(plan: Plan, folder: Path) -> Run | None:
    """None if there is none, or if one of its files is damaged."""
    try:
        run = plan.open(folder, reused=True)
        run.result, run.split  # noqa: B018
        storage.read_tensors(folder / files.ENCODER, "encoder")
        storage.read_tensors(folder / files.PARTS, "network")
    except FscilError:
        return None
    return run


def _same_training(plan: Plan, folder: Path) -> Trained | None:
    """Session 0 of a run beside this one that has another head, other shots or other tests."""
    for other in sorted(folder.parent.glob(glob.escape(plan.stem) + "*")):
        with contextlib.suppress(FscilError):
            run = Run(other, plan.method())
            if other != folder and run.about.get("training") == plan.record["training"]:
                about: Any = run.about
                record: Any = {key: about[key] for key in TrainingRecord.__annotations__}
                return run.network(), record
    return None


def publish(folder: Path, contents: dict[str, bytes]) -> None:
    """Put a finished run's files in place. Its result, which marks it as finished, comes last."""
    (folder / files.RESULT).unlink(missing_ok=True)
    for name in files.FINISHED:
        storage.write_bytes(folder / name, contents[name])


def _checkpoints(folder: Path) -> list[Path]:
    return list(folder.glob(files.CHECKPOINT.replace(".", "*.")))


def _clear(folder: Path) -> None:
    for path in (*(folder / name for name in files.FINISHED), *_checkpoints(folder)):
        path.unlink(missing_ok=True)


def _claim(folder: Path, plan: Plan, force: bool) -> None:
    """Make sure that training into `folder` overwrites nothing unasked."""
    elsewhere = "Choose another folder, or replace it with force=True (--force)."
    if folder.is_file():
        raise FscilError(f"{folder} is a file, and a run needs a folder.")
    if not (folder / files.RECORD).exists():
        if taken := [name for name in files.FILES if (folder / name).exists()]:
            raise FscilError(f"{folder} already holds {taken[0]}. Choose another folder.")
    elif files.finished(folder) and not force:
        raise FscilError(f"{folder} already holds a finished run. {elsewhere}")
    elif (stored := storage.read_json(folder / files.RECORD, "run"))["identity"] != plan.identity:
        if not force and (_checkpoints(folder) or (folder / files.ENCODER).exists()):
            cause = _difference(stored, plan.record)
            raise FscilError(f"{folder} holds another, unfinished run ({cause}). {elsewhere}")
        _clear(folder)
    storage.write_json(folder / files.RECORD, "run", plan.record)


def _difference(stored: Any, wanted: Any) -> str:
    old, new = ({k: r[k] for k in ("method", "seed")} | r["settings"] for r in (stored, wanted))
    changed = [f"{key} was {old[key]}" for key in old if new.get(key, old[key]) != old[key]]
    return ", ".join(changed[:5]) or "its data, its precision or its code differ"


def _train_into(
    folder: Path,
    plan: Plan,
    runtime: Runtime,
    callback: Callback,
    force: bool,
    twin: Trained | None,
) -> None:
    method, benchmark, seed = plan.method(), plan.benchmark, plan.record["seed"]
    checkpoint = Checkpoint(folder / files.CHECKPOINT, plan.identity)
    trainer = Trainer(runtime, seed, callback, checkpoint, plan.folder_in(folder).name)
    base_session = BaseSession(benchmark, trainer, plan.precision, force)
    if method.test_zoom > 1:  # a network that cannot take that size is refused before it trains
        seeded_network(method, benchmark.protocol.base, seed)
    network, training = twin or base_session.train(for_training(method))
    encoder, preset = network.encoder, method.describe_preset(plan.record["preset"], benchmark.name)
    encoder.zoom = method.test_zoom
    enlarged = "".join(f", tested at {size} px too" for size in encoder.test_sizes[1:])
    encoder.history = replace(
        with_pictures(encoder.history, benchmark),
        name=method.label,
        scale=f"{preset}, {method.epochs} epochs at {method.image_size} px{enlarged}",
        seed=seed,
    )
    features = Features(encoder, benchmark, method.mirror, runtime.device)
    later: dict[str, Any] = {}
    result = run_sessions(learner_of(method, network, features, trainer, later), features)
    storage.write_tensors(folder / files.SESSIONS, "network", later)

    encoder.save(folder / files.ENCODER)
    storage.write_tensors(folder / files.PARTS, "network", network.stored_state())
    storage.write_json(folder / files.SPLIT, "split", split_record(benchmark))
    record = {**plan.record, **training, "encoder": encoder.fingerprint()}
    storage.write_json(folder / files.RECORD, "run", record)
    result.trained_as(record).save(folder)
    for path in _checkpoints(folder):
        path.unlink()
