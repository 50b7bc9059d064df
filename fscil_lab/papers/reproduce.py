"""The runs behind a figure or a table: what is missing, how long it takes, and doing it."""

from dataclasses import dataclass
from typing import Any

from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.methods.presets import PRESETS
from fscil_lab.papers.estimate import Stopwatch
from fscil_lab.papers.items import ITEMS, Need
from fscil_lab.papers.recipes import open_benchmark
from fscil_lab.paths import PathLike
from fscil_lab.runs.many import Failure, Job, carry_out_all
from fscil_lab.runs.plan import Plan
from fscil_lab.runs.run import finished
from fscil_lab.tables import Table
from fscil_lab.training.callbacks import Callback, as_callback
from fscil_lab.training.runtime import Runtime

DOWNLOADED = ("cifar100", "cub200")


@dataclass
class Task:
    need: Need
    seed: int
    job: Job | None = None
    """None without its data."""

    @property
    def state(self) -> str:
        if self.job is None:
            return "no data"
        return "done" if finished(self.job[1]) else "begun" if self.job[1].exists() else "to do"

    def row(self) -> dict[str, Any]:
        need = self.need
        data = registry.DATASETS[need.dataset].TITLE + f", {need.base} base" * bool(need.base)
        return {"data": data, "method": repr(need.method), "seed": self.seed, "state": self.state}


def _open(
    need: Need, data: PathLike | None, lists: PathLike | None, download: bool
) -> Benchmark | str:
    """The benchmark, or how to get it."""
    if need.dataset in DOWNLOADED and not (download or registry.available(need.dataset, data)):
        return f"{need.dataset} is not on this machine; it will be downloaded."
    try:
        return open_benchmark(need.dataset, need.base, data, lists)
    except FscilError as error:
        return str(error)


def _tasks(
    item: str,
    runs: PathLike,
    preset: str,
    seeds: int,
    data: PathLike | None,
    lists: PathLike | None,
    download: bool,
) -> tuple[list[Task], list[str]]:
    """The runs, and how to get the data that is missing."""
    check_choice("item", item, ITEMS)
    check_choice("preset", preset, PRESETS)
    if not 1 <= seeds <= 100:
        raise FscilError(f"seeds must be from 1 to 100, not {seeds}.")
    needs = ITEMS[item].needs
    splits = {(need.dataset, need.base): need for need in needs}
    opened = {key: _open(need, data, lists, download) for key, need in splits.items()}
    tasks = [Task(need, seed) for need in needs for seed in range(seeds)]
    for task in tasks:
        if isinstance(benchmark := opened[task.need.dataset, task.need.base], Benchmark):
            made = Plan.of(benchmark, task.need.method, preset, task.seed)
            task.job = made, made.folder_in(runs), f"{task.need.method!r}, seed {task.seed}"
    return tasks, [why for why in opened.values() if isinstance(why, str)]


def plan(
    item: str,
    runs: PathLike = "runs",
    preset: str = "paper",
    seeds: int = 1,
    data: PathLike | None = None,
    device: str | None = None,
    lists: PathLike | None = None,
) -> Table:
    """A table of the runs behind an item, with missing data and a rough time. It writes nothing.

    Its arguments are those of `reproduce`.
    """
    tasks, missing = _tasks(item, runs, preset, seeds, data, lists, download=False)
    if not tasks:
        return Table(columns=["data"]).captioned(f"{item} needs no run.")
    runtime = Runtime.pick(device)
    watch, table = Stopwatch(runtime), Table([task.row() for task in tasks])

    def minutes(need: Need) -> float:
        classes = need.base or registry.DATASETS[need.dataset].PROTOCOLS[0].base
        return watch.seconds(need.method.resolve(preset, need.dataset), need.dataset, classes) / 60

    table["minutes"] = [0 if task.state == "done" else minutes(task.need) for task in tasks]
    caption = (
        f"{item}, {preset} preset: roughly {table['minutes'].sum() / 60:.1f} hours of training on "
        f"{runtime}, scaled from a few timed steps."
    )
    return table.captioned(caption, *missing)


def reproduce(
    item: str,
    runs: PathLike = "runs",
    preset: str = "paper",
    seeds: int = 1,
    data: PathLike | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    progress: bool | Callback = True,
    lists: PathLike | None = None,
) -> Table:
    """Train the runs behind a figure or a table whose data is at hand. Call it again to resume.

    Args:
        item: such as "motic_table4".
        runs: the folder for them, where `Evidence` finds them.
        preset, seeds, device, scheduler, progress: as for `fscil_lab.sweep`.
        data: where named data sets lie.
        lists: PlantVillage's `session_N.txt` lists, if you have them.

    Returns:
        A table of the runs and their state.
    """
    tasks, notes = _tasks(item, runs, preset, seeds, data, lists, download=True)
    jobs = [task.job for task in tasks if task.job]
    outcomes = carry_out_all(jobs, as_callback(progress), device, scheduler)
    for (_, folder, _), outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            notes.append(f"{folder.name} failed: {outcome.reason}")
    table = Table([task.row() for task in tasks], columns=["data", "method", "seed", "state"])
    return table.captioned(f"Runs are in {runs}, where `figures --runs` finds them.", *notes)
