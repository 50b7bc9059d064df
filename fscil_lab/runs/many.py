"""Carrying out many runs, here or on a Dask cluster. One that fails does not stop the rest."""

import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fscil_lab import allocator, storage
from fscil_lab.data.images import Images
from fscil_lab.errors import FscilError
from fscil_lab.plugins import FILE_MODULES
from fscil_lab.runs import run as files
from fscil_lab.runs.identity import data_identity
from fscil_lab.runs.run import Run
from fscil_lab.runs.train import Plan, carry_out
from fscil_lab.training.control import Stopped, Watcher
from fscil_lab.training.runtime import Runtime

Job = tuple[Plan, Path]
_ONE_AT_A_TIME = threading.Lock()  # runs in one process would share torch's generator


@dataclass(frozen=True)
class Failure:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(
            str(error) if isinstance(error, FscilError) else f"{type(error).__name__}: {error}"
        )


def carry_out_all(
    jobs: Sequence[Job], watcher: Watcher, device: str | None = None, scheduler: str | None = None
) -> list[Run | Failure]:
    """Each job's run. Finished ones are opened, and interrupted ones resume."""
    pending = {folder: plan for plan, folder in jobs if not files.finished(folder)}
    if scheduler and pending:
        failures = dict(_on_cluster(pending, watcher, device, scheduler))
    else:
        failures = dict(_here(pending, watcher, device))
    return [failures.get(folder) or plan.open(folder) for plan, folder in jobs]


def _here(
    pending: dict[Path, Plan], watcher: Watcher, device: str | None
) -> Iterator[tuple[Path, Failure]]:
    runtime = Runtime.pick(device)
    for number, (folder, plan) in enumerate(pending.items(), 1):
        watcher.announce(f"Run {number} of {len(pending)}: {folder.name}")
        try:
            carry_out(plan, folder, runtime, watcher, reuse=True)
        except Stopped:
            raise
        except Exception as error:  # a user's method may raise anything
            yield folder, Failure.of(error)


def _on_cluster(
    pending: dict[Path, Plan], watcher: Watcher, device: str | None, scheduler: str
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
                _train_there, _packed(plan), sent[id(plan.benchmark.images)], device, pure=False
            ): folder
            for folder, plan in pending.items()
        }
        watcher.announce(f"Sent {len(folders)} runs to {scheduler}; waiting for its workers.")
        while folders:
            if watcher.stop.is_set():
                raise Stopped("Stopped. Finished runs are kept; run it again for the others.")
            time.sleep(0.2)
            for future in [future for future in folders if future.done()]:
                folder = folders.pop(future)
                try:
                    contents = future.result()
                except Exception as error:
                    yield folder, Failure.of(error)
                    continue
                for name in files.FILES:  # the result, which marks a run as finished, comes last
                    if name in contents:
                        storage.write_bytes(folder / name, contents[name])
                watcher.announce(f"Finished {folder.name}; {len(folders)} to go.")


def _unchanged(images: Images) -> Images:
    return images


def _packed(plan: Plan) -> bytes:
    """The plan without its images, and with the code of a method from a file or a notebook."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULES):
            cloudpickle.register_pickle_by_value(module)
    nothing: Any = None
    return cloudpickle.dumps(replace(plan, benchmark=replace(plan.benchmark, images=nothing)))


def _train_there(packed: bytes, images: Images, device: str | None) -> dict[str, bytes]:
    """On a worker: train into its own cache, and return the run's files."""
    import cloudpickle

    allocator.keep_freed_memory()
    plan = cloudpickle.loads(packed)
    plan = replace(plan, benchmark=replace(plan.benchmark, images=images))
    if data_identity(plan.benchmark) != plan.data:
        raise FscilError(
            "This worker sees other images at that path than the sweep was started on."
        )
    folder = plan.folder_in(None)
    with _ONE_AT_A_TIME:
        carry_out(plan, folder, Runtime.pick(device), Watcher(), reuse=True)
    return {name: (folder / name).read_bytes() for name in files.FILES if (folder / name).exists()}
