"""Sweeps: one run for each method, each point of a grid, and each seed."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fscil_lab import storage
from fscil_lab.config import readable
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.errors import FscilError
from fscil_lab.features.cosines import pair_cosines
from fscil_lab.features.features import Features
from fscil_lab.methods import Method, MethodLike, as_method
from fscil_lab.paths import PathLike, cache_folder
from fscil_lab.runs.many import Failure, carry_out_all
from fscil_lab.runs.plan import Plan
from fscil_lab.runs.run import Run
from fscil_lab.runs.sweep_result import Record, Sweep, point_name
from fscil_lab.training.callbacks import Callback, as_callback

MOST_RUNS = 10_000


def sweep(
    benchmark: BenchmarkLike,
    method: MethodLike | Sequence[MethodLike],
    grid: Mapping[str, Sequence[Any]] | None = None,
    preset: str = "quick",
    seeds: int = 1,
    *,
    out: PathLike | None = None,
    validate: bool = True,
    scheduler: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    force: bool = False,
    progress: bool | Callback = True,
) -> Sweep:
    """Train every method at every point of a grid, with several seeds.

    Every run's code is copied before the first one starts. Finished runs are reused, and one that
    fails is listed and does not stop the rest.

    Args:
        benchmark: a benchmark, its name, or a folder of class folders.
        method: one or several, each as for `train`.
        grid: for each setting to vary, its values. Networks and heads are settings too, and
            `shots` and `order` vary the benchmark. Other heads or shots train nothing again.
        preset: as for `train`, and so are `device`, `precision`, `force` and `progress`.
        seeds: the runs at each point, with the seeds 0 to `seeds` − 1.
        out: the folder for the runs, `sweep.csv` and `sweep.json`. By default the cache.
        validate: also train each run on the validation protocol, whose score ranks the table.
        scheduler: the address of a Dask scheduler to run on.

    Returns:
        The `Sweep`, with its `table()`, `plot()` and `runs`.

    Example:
        >>> import fscil_lab as fl
        >>> grid = {"lambda_moti": [0, 2.5]}
        >>> made = fl.sweep("leaves", "motic", grid, "smoke", validate=False, progress=False)
        >>> made.table()["lambda_moti"].tolist()
        [0.0, 2.5]
    """
    records, variants = _cases(_named(method), grid or {}, seeds)
    benchmark = as_benchmark(benchmark)
    root = cache_folder("runs") if out is None else Path(out).expanduser()

    @cache
    def split_for(order: int | None, shots: int | None, validating: bool) -> Benchmark:
        split = (benchmark if order is None else benchmark.reordered(order)).with_shots(shots)
        return split.validation() if validating else split

    jobs = []
    for validating in (False, True) if validate else (False,):
        for record, variant in zip(records, variants, strict=True):
            point = {k: v for k, v in record["point"].items() if k not in dict(variant)}
            split = split_for(point.get("order"), point.get("shots"), validating)
            plan = Plan.of(split, variant, preset, record["seed"], precision)
            name = point_name(record) + f", seed {record['seed']}" * (seeds > 1)
            folder = plan.folder_in(root / "validation" if validating else root)
            jobs.append((plan, folder, name + ", on validation" * validating))

    outcomes = carry_out_all(jobs, as_callback(progress), device, scheduler, force)
    tested, validated = outcomes[: len(records)], outcomes[len(records) :]
    for record, run in zip(records, validated, strict=False):
        if isinstance(run, Run):
            record["validation"] = run.result.last
        else:
            record["error"] = run.reason
    for record, run in zip(records, tested, strict=True):
        record.update({"error": run.reason} if isinstance(run, Failure) else measure(run, device))

    scale = describe_scale([plan.record["settings"] for plan, *_ in jobs], preset, seeds)
    runs = [run for run in tested if isinstance(run, Run)]
    first = jobs[0][0].method()
    made = Sweep(
        repr(benchmark.subset(first.train_images, first.test_images)), scale, records, runs=runs
    )
    if out is not None:
        made.save(root / "sweep.json")
        storage.write_bytes(root / "sweep.csv", made.table().spreadsheet())
    return made


def names_of(methods: Sequence[Method]) -> list[str]:
    """Their labels; and where two share one, the settings that they were given differently."""
    names = []
    for method in methods:
        peers = [other.readable() for other in methods if other.label == method.label]
        given = {key: value for key, value in method.readable().items() if key in method.given()}
        own = {k: v for k, v in given.items() if any(peer.get(k) != v for peer in peers)}
        names.append(point_name(Record(method=method.label, point=own, seed=0)))
    return names


def _named(method: Any) -> dict[str, Method]:
    methods = [as_method(m) for m in (method if isinstance(method, list | tuple) else [method])]
    named = dict(zip(names_of(methods), methods, strict=True))
    if len(named) < len(methods):
        raise FscilError("Two of the methods have the same name and settings. Rename one.")
    return named


def _cases(
    methods: Mapping[str, Method], grid: Mapping[str, Sequence[Any]], seeds: int
) -> tuple[list[Record], list[Method]]:
    """Each run's record so far, and its method. Every setting is checked here, before any work."""
    if any(isinstance(values, str) or not hasattr(values, "__len__") for values in grid.values()):
        raise FscilError("Each key of the grid needs a list of one or more values.")
    runs = len(methods) * seeds * math.prod(map(len, grid.values()))
    if not 1 <= runs <= MOST_RUNS:
        raise FscilError(f"A sweep takes 1 to {MOST_RUNS:,} runs, and this one has {runs:,}.")
    records, variants = [], []
    for seed, name, *values in itertools.product(range(seeds), methods, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        split = {key: _whole(key, point.pop(key)) for key in split_keys(methods[name], grid)}
        variants.append(methods[name].replace(**point))
        settings = variants[-1].readable() | split  # as numbers, even if given as text
        records.append(Record(method=name, point={key: settings[key] for key in grid}, seed=seed))
    return records, variants


def split_keys(method: Method, grid: Mapping[str, Any]) -> list[str]:
    """Those keys of a grid that change the benchmark, and not the method."""
    return [key for key in ("shots", "order") if key in grid and key not in dict(method)]


def _whole(key: str, value: Any) -> int:
    if not str(value).strip().isdecimal():
        raise FscilError(f"The grid's {key} must be whole numbers, not {value!r}.")
    return int(value)


def measure(run: Run, device: str | None = None) -> Any:
    """A run's test scores, and its mean cosine between base classes if its images are at hand."""
    try:
        cosine = {"cosine": pair_cosines(Features(run.encoder, run.benchmark, device=device))[0]}
    except FscilError:
        cosine = {}
    result = run.result
    return result.summary() | {"forgetting": result.forgetting, "gacc": result.gacc} | cosine


def describe_scale(settings: Sequence[Mapping[str, Any]], preset: str, seeds: int) -> str:
    backbone, size, epochs = (
        " or ".join(dict.fromkeys(str(readable(each[key])) for each in settings))
        for key in ("backbone", "image_size", "epochs")
    )
    counted = f"{seeds} seed" + "s" * (seeds > 1)
    return f"{preset} preset, {backbone} at {size} px, {epochs} epochs, {counted}"
