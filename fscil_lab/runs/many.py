"""Carrying out many runs, here or on a Dask cluster. One that fails does not stop the rest."""

import linecache
import pickle
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fscil_lab import allocator
from fscil_lab.errors import FscilError
from fscil_lab.images.source import Images
from fscil_lab.runs import run as files
from fscil_lab.runs.identity import data_identity, package_code
from fscil_lab.runs.plan import Plan
from fscil_lab.runs.run import Run
from fscil_lab.runs.train import carry_out, publish, stored_run
from fscil_lab.snapshot import is_users
from fscil_lab.training.callbacks import Callback, Stopped
from fscil_lab.training.runtime import Runtime

Job = tuple[Plan, Path, str]
"""With its folder, and its name for a reader."""
_ONE_AT_A_TIME = threading.Lock()  # runs in one process would share torch's generator


@dataclass(frozen=True)
class Failure:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """With the line of the user's own code at which it happened, if it has one."""
        if isinstance(error, FscilError):
            return cls(str(error))
        reason = f"{type(error).__name__}: {error}"
        for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
            if is_users(frame.f_globals.get("__name__", "__main__")):
                code = linecache.getline(frame.f_code.co_filename, number).strip()
                return cls(f"{reason}\n  in {frame.f_code.co_qualname}, line {number}: {code}")
        return cls(reason)


def carry_out_all(
    jobs: Sequence[Job],
    callback: Callback,
    device: str | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> list[Run | Failure]:
    """Each job's run. Finished ones are opened, and interrupted ones resume."""
    stored = {folder: None if force else stored_run(plan, folder) for plan, folder, _ in jobs}
    pending = {folder: plan for plan, folder, _ in jobs if not stored[folder]}
    if reused := len(stored) - len(pending):
        callback.announce(f"Reused {reused} stored run(s). To train them again, pass force=True.")
    if scheduler and pending:
        failures = dict(_on_cluster(pending, callback, device, scheduler, force))
    else:
        names = {folder: name for _, folder, name in jobs}
        failures = dict(_here(pending, names, callback, device, force))
    return [stored[folder] or failures.get(folder) or plan.open(folder) for plan, folder, _ in jobs]


def _here(
    pending: dict[Path, Plan],
    names: dict[Path, str],
    callback: Callback,
    device: str | None,
    force: bool,
) -> Iterator[tuple[Path, Failure]]:
    for number, (folder, plan) in enumerate(pending.items(), 1):
        callback.next_run(names[folder], number, len(pending))
        runtime = Runtime.pick(device, plan.precision)
        try:
            carry_out(plan, folder, runtime, callback, reuse=True, force=force)
        except Stopped:
            raise
        except Exception as error:  # a user's method may raise anything
            yield folder, Failure.of(error)


def _on_cluster(
    pending: dict[Path, Plan], callback: Callback, device: str | None, scheduler: str, force: bool
) -> Iterator[tuple[Path, Failure]]:
    try:
        from distributed import Client
    except ImportError:
        raise FscilError(
            "A scheduler needs Dask: install fscil-lab with its `cluster` extra."
        ) from None
    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FscilError(f"No Dask scheduler answers at {scheduler} ({error}).") from None

    with client, warnings.catch_warnings():
        # The images go as a task, not scattered, so that they outlive the workers that hold them.
        warnings.filterwarnings("ignore", "Sending large graph")
        sets = {id(plan.benchmark.images): plan.benchmark.images for plan in pending.values()}
        sent = {key: client.submit(_unchanged, images, pure=False) for key, images in sets.items()}
        folders = {
            client.submit(
                _train_there,
                _packed(plan),
                sent[id(plan.benchmark.images)],
                device,
                force,
                pure=False,
            ): folder
            for folder, plan in pending.items()
        }
        callback.announce(f"Sent {len(folders)} runs to {scheduler}; waiting for its workers.")
        while folders:
            if callback.stop.is_set():
                raise Stopped("Stopped. Finished runs are kept; run it again for the others.")
            time.sleep(0.2)
            for future in [future for future in folders if future.done()]:
                folder = folders.pop(future)
                try:
                    contents = future.result()
                except Exception as error:
                    yield folder, Failure.of(error)
                    continue
                publish(folder, contents)
                callback.announce(f"Finished {folder.name}; {len(folders)} to go.")


def _unchanged(images: Images) -> Images:
    return images


def _packed(plan: Plan) -> bytes:
    """The plan without its images. Its snapshot carries the code of a file or a notebook."""
    if not plan.frozen.snapshot.is_copy:
        raise FscilError(f"{plan.record['title']} cannot travel to a worker: {plan.frozen.doubt}.")
    nothing: Any = None
    return pickle.dumps(replace(plan, benchmark=replace(plan.benchmark, images=nothing)))


def _train_there(
    packed: bytes, images: Images, device: str | None, force: bool
) -> dict[str, bytes]:
    """On a worker: train into its own cache, and return the run's files."""
    allocator.keep_freed_memory()
    plan = pickle.loads(packed)
    plan = replace(plan, benchmark=replace(plan.benchmark, images=images))
    if data_identity(plan.benchmark) != plan.data:
        raise FscilError("This worker sees other images at that path than the sweep started with.")
    if package_code() != plan.frozen.package:
        raise FscilError(
            "This worker has another version of fscil_lab than the sweep started with."
        )
    folder = plan.folder_in(None)
    with _ONE_AT_A_TIME:
        carry_out(plan, folder, Runtime.pick(device, plan.precision), Callback(), True, force)
    return {name: (folder / name).read_bytes() for name in files.FINISHED}
