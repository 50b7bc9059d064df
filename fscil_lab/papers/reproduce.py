"""The runs behind a figure or a table: what is missing, how long it takes, and doing it."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fscil_lab.data import registry
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.data.images import ArrayImages
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.methods import Method
from fscil_lab.papers.items import ITEMS, Need
from fscil_lab.paths import PathLike
from fscil_lab.runs.many import Failure, carry_out_all
from fscil_lab.runs.run import finished
from fscil_lab.runs.train import Plan
from fscil_lab.tables import Table
from fscil_lab.training.control import Watcher, as_watcher
from fscil_lab.training.feed import Feed
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.step import Step

BASE_IMAGES = {
    "cifar100": 500,
    "miniimagenet": 500,
    "cub200": 30,
    "plantvillage": 100,
    "cotton": 5,
    "soy": 5,
}
DOWNLOADED = ("cifar100", "cub200")
TIMED_PIXELS = {"cpu": 2**15, "mps": 2**18, "cuda": 2**20}  # of a timed batch


class Stopwatch:
    """Estimates training time from a few small steps on noise, on this machine."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = Runtime(runtime.device, runtime.dtype, compile=False)
        self._rates: dict[tuple, float] = {}
        self._stages: set[str] = set()

    def seconds(self, method: Method, dataset: str, classes: int) -> float:
        """Session 0, and its earlier stage unless another run here has counted that."""
        each = min(BASE_IMAGES[dataset], method.train_images or 10**9)
        labels = np.arange(classes).repeat(each)
        recipe, stage = method.recipe(labels), method.earlier_stage(0)
        images = recipe.epochs * recipe.batches(labels, np.random.default_rng(0)).size
        seconds = images * self._per_pixel(method) * method.image_size**2
        if stage and (key := repr((stage[0], dataset, classes))) not in self._stages:
            self._stages.add(key)
            seconds += self.seconds(stage[0], dataset, classes)
        return seconds

    def _per_pixel(self, method: Method) -> float:
        """Time grows with the pixels of a batch, so a few small images stand for the real ones."""
        key = method.name, method.backbone, method.turns, getattr(method, "teacher", None)
        if key not in self._rates:
            side = min(method.image_size, 64)
            count = max(8, TIMED_PIXELS[self.runtime.device.type] // side**2)
            small = {
                "image_size": side,
                "stored_size": side,
                "test_resize": side,
                "pretrained": False,
            }
            method = method.replace(**small, batch_size=min(count, method.batch_size))
            labels = np.arange(count) % 4
            noise = np.random.default_rng(0).integers(
                256, size=(count, side, side, 3), dtype=np.uint8
            )
            feed = Feed(
                method.recipe(labels),
                ArrayImages(noise, []),
                np.arange(count),
                labels,
                0,
                self.runtime.device,
            )
            stage = method.earlier_stage(0)
            earlier = stage and stage[0].build(stage[0].build_encoder(), 4, None)
            network = method.build(method.build_encoder(), 4, earlier or None).to(
                self.runtime.device
            )
            feed.chunk = 1
            step, batch = Step(feed.recipe, network, self.runtime, 3), next(feed.epoch(0))
            for _ in range(2):  # the first pays for setting up
                started = time.perf_counter()
                step(*batch).cpu()
            self._rates[key] = (time.perf_counter() - started) / (feed.batch_size * side**2)
        return self._rates[key]


@dataclass
class Task:
    need: Need
    seed: int
    plan: Plan | None
    state: str


def _tasks(
    item: str, runs: Path, preset: str, seeds: int, data: PathLike | None, download: bool
) -> tuple[list[Task], list[str]]:
    """Each run with its state, and how to get the data that is missing."""
    check_choice("item", item, ITEMS)
    if seeds < 1:
        raise FscilError(f"seeds must be 1 or more, not {seeds}.")
    benchmarks: dict[tuple, Benchmark | None] = {}
    tasks, missing = [], {}
    for need in ITEMS[item].needs:
        need.method.resolve(preset, need.dataset)
        key = need.dataset, need.base
        if key not in benchmarks:
            benchmarks[key] = None
            try:
                if need.dataset in DOWNLOADED and not (
                    download or registry.available(need.dataset, data)
                ):
                    raise FscilError(
                        f"{need.dataset} is not on this machine; it will be downloaded."
                    )
                benchmarks[key] = registry.benchmark(
                    registry.NAMED + need.dataset, data=data, base=need.base
                )
            except FscilError as error:
                missing[need.dataset] = str(error)
        for seed in range(seeds):
            benchmark = benchmarks[key]
            made = benchmark and Plan.of(benchmark, need.method, preset, seed)
            folder = made and made.folder_in(runs)
            state = (
                "no data"
                if not folder
                else "done"
                if finished(folder)
                else "begun"
                if folder.exists()
                else "to do"
            )
            tasks.append(Task(need, seed, made or None, state))
    return tasks, list(missing.values())


def _row(task: Task) -> dict[str, object]:
    base = f", {task.need.base} base" if task.need.base else ""
    data = registry.DATASETS[task.need.dataset].TITLE + base
    return {"data": data, "method": repr(task.need.method), "seed": task.seed, "state": task.state}


def plan(
    item: str,
    runs: PathLike = "runs",
    preset: str = "paper",
    seeds: int = 1,
    data: PathLike | None = None,
    device: str | None = None,
) -> Table:
    """The runs behind an item, the data that is missing, and a rough time. It writes nothing."""
    tasks, missing = _tasks(item, Path(runs), preset, seeds, data, download=False)
    if not tasks:
        return Table(columns=["data"]).captioned(f"{item} needs no run.")
    runtime = Runtime.pick(device)
    watch, rows = Stopwatch(runtime), []
    for task in tasks:
        need = task.need
        classes = need.base or registry.DATASETS[need.dataset].PROTOCOLS[0].base
        seconds = (
            0
            if task.state == "done"
            else watch.seconds(need.method.resolve(preset, need.dataset), need.dataset, classes)
        )
        rows.append(_row(task) | {"hours": seconds / 3600})
    hours = sum(row["hours"] for row in rows)  # type: ignore[misc]
    caption = (
        f"{item}, {preset} preset: roughly {hours:.2f} hours of base training on {runtime}, scaled "
        "from a few timed steps. Compilation makes long CUDA runs quicker than that."
    )
    return Table(rows).captioned(caption, *missing)


def reproduce(
    item: str,
    runs: PathLike = "runs",
    preset: str = "paper",
    seeds: int = 1,
    data: PathLike | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    progress: bool | Watcher = True,
) -> Table:
    """Carry out an item's runs whose data is at hand. Call it again to resume."""
    tasks, notes = _tasks(item, Path(runs), preset, seeds, data, download=True)
    possible = [(task, task.plan) for task in tasks if task.plan]
    jobs = [(made, made.folder_in(runs)) for _, made in possible]
    outcomes = carry_out_all(jobs, as_watcher(progress), device, scheduler)
    for (task, _), outcome in zip(possible, outcomes, strict=True):
        task.state = "failed" if isinstance(outcome, Failure) else "done"
        notes += [f"{task.need.method!r}: {outcome.reason}"] if isinstance(outcome, Failure) else []
    table = Table(map(_row, tasks), columns=["data", "method", "seed", "state"])
    return table.captioned(
        f"Runs are in {runs}, where `fscil-lab figures --runs` finds them.", *notes
    )
