"""Sweeps: one run for each point of a grid and each seed, and one table of them all."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fscil_lab import __version__, storage
from fscil_lab.analysis.geometry import between_class_cosine
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.compare import plus_minus
from fscil_lab.features.features import Features
from fscil_lab.methods import Method, as_method
from fscil_lab.paths import PathLike, bundled, cache_folder
from fscil_lab.runs.many import Failure, carry_out_all
from fscil_lab.runs.run import Run
from fscil_lab.runs.train import Plan
from fscil_lab.tables import Table
from fscil_lab.training.control import Watcher, as_watcher

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_RUNS = 10_000
COLUMNS = {"validation": "Validation", "first": "Session 0", "last": "Last", "average": "Average"}
COLUMNS |= {"base": "Base", "new": "New"}
MethodLike = Method | type[Method] | str


@dataclass(frozen=True, repr=False)
class Sweep:
    """`records` has a dict for each run: `method`, the grid's `point`, `seed`, and what it scored.

    Test scores are there to report. Only `validation` may choose between the points.
    """

    data: str
    scale: str
    records: list[dict[str, Any]]
    recorded: bool = False
    runs: list[Run] = field(default_factory=list, compare=False)

    @property
    def failures(self) -> list[str]:
        return [
            f"{record['method']} {record['point']}, seed {record['seed']}: {record['error']}"
            for record in self.records
            if "error" in record
        ]

    @property
    def caption(self) -> str:
        return (
            f"{'Ours, recorded' if self.recorded else 'Measured here'}: {self.data}; {self.scale}."
        )

    def groups(self) -> list[list[dict[str, Any]]]:
        """The records of each method and point, in the grid's order."""
        grouped: dict[str, list[dict[str, Any]]] = {}
        for record in self.records:
            grouped.setdefault(repr((record["method"], record["point"])), []).append(record)
        return list(grouped.values())

    def table(self) -> Table:
        """Means over seeds with 95% intervals, best on validation first."""

        def by_seed(group: list[dict[str, Any]], key: str) -> dict[int, float]:
            return {record["seed"]: record[key] for record in group if key in record}

        rows, groups = [], self.groups()
        first = by_seed(groups[0], "last")
        for group in groups:
            row = {
                "method": group[0]["method"],
                **group[0]["point"],
                "runs": len(by_seed(group, "last")),
            }
            scores = {key: np.array([*by_seed(group, key).values()]) for key in COLUMNS}
            row |= {COLUMNS[key]: plus_minus(v) if len(v) else "" for key, v in scores.items()}
            paired = [
                last - first[seed] for seed, last in by_seed(group, "last").items() if seed in first
            ]
            row["Last vs first"] = (
                plus_minus(np.array(paired), "+") if paired and group is not groups[0] else ""
            )
            rows.append((scores["validation"].mean() if len(scores["validation"]) else -1, row))
        table = Table([row for _, row in sorted(rows, key=lambda pair: -pair[0])])
        ranked = any(score >= 0 for score, _ in rows)
        order = (
            "Ranked by Validation, the last session of the validation protocol."
            if ranked
            else "Not ranked: no validation."
        )
        start = f"{groups[0][0]['method']} {groups[0][0]['point'] or ''}".strip()
        return table.loc[:, table.ne("").any()].captioned(
            f"{self.caption} Accuracy in percent; ± is the 95% interval over seeds. {order} "
            f"Differences are from {start}, paired by seed on the same shots.",
            *(f"Failed: {failure}" for failure in self.failures),
        )

    def plot(self, key: str | None = None) -> "Figure":
        from fscil_lab.plots.sweeps import sweep_figure

        return sweep_figure([self], key or next(iter(self.records[0]["point"]), ""))

    def save(self, path: Path, **about: Any) -> None:
        content = {"data": self.data, "scale": self.scale, "fscil_lab": __version__, **about}
        storage.write_json(path, "sweep", content | {"records": self.records})

    @classmethod
    def load(cls, path: PathLike) -> "Sweep":
        stored = storage.read_json(Path(path), "sweep")
        return cls(stored["data"], stored["scale"], stored["records"], recorded=True)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def recorded_sweeps() -> list[Sweep]:
    """The sweeps over λ_MoTi that ship with the package."""
    return [Sweep.load(path) for path in sorted(bundled("data").glob("*/lambda_moti.json"))]


def measure(run: Run) -> dict[str, float]:
    """A run's test scores, and its mean cosine between base classes if its images are at hand."""
    try:
        cosine = {"cosine": between_class_cosine(Features(run.encoder, run.benchmark))}
    except FscilError:
        cosine = {}
    return run.result.summary() | cosine


def describe_scale(settings: Mapping[str, Any], preset: str, seeds: int) -> str:
    return (
        f"{preset} preset, {settings['backbone']} at {settings['image_size']} px, "
        f"{settings['epochs']} epochs, {seeds} seed{'s' * (seeds > 1)}"
    )


def sweep(
    benchmark: Benchmark,
    method: MethodLike | Sequence[MethodLike],
    grid: Mapping[str, Sequence[Any]] | None = None,
    preset: str = "quick",
    seeds: int = 1,
    *,
    out: PathLike | None = None,
    validate: bool = True,
    scheduler: str | None = None,
    device: str | None = None,
    progress: bool | Watcher = True,
) -> Sweep:
    """Train every method at every point of `grid`, with seeds 0 to `seeds` − 1.

    Finished runs under `out` (by default in the cache) are never repeated. With `validate`, each
    run is also trained on the validation protocol, whose score ranks the table.
    `scheduler` is the address of a Dask scheduler.
    """
    listed: Any = method if isinstance(method, list | tuple) else [method]
    methods = [as_method(each) for each in listed]
    points = _points(grid or {}, len(methods) * seeds)
    variants = [(m, p, m.replace(**p)) for m in methods for p in points]  # checks every setting
    root = cache_folder("runs") if out is None else Path(out).expanduser()
    splits = {root: benchmark} | ({root / "validation": benchmark.validation()} if validate else {})
    cases = [(m, p, variant, seed) for seed in range(seeds) for m, p, variant in variants]
    plans = [
        (Plan.of(split, v, preset, seed), where)
        for where, split in splits.items()
        for _, _, v, seed in cases
    ]
    jobs = [(plan, plan.folder_in(where)) for plan, where in plans]
    outcomes = carry_out_all(jobs, as_watcher(progress), device, scheduler)

    labels = [
        m.label if [n.label for n in methods].count(m.label) == 1 else repr(m) for m in methods
    ]
    records = []
    for index, (original, point, _, seed) in enumerate(cases):
        settings, (tested, *validated) = (
            plans[index][0].method.model_dump(mode="json"),
            outcomes[index :: len(cases)],
        )
        record = {
            "method": labels[methods.index(original)],
            "point": {k: settings[k] for k in point},
            "seed": seed,
        }
        record |= {"error": tested.reason} if isinstance(tested, Failure) else measure(tested)
        for run in validated:
            record = (
                {"error": run.reason} | record
                if isinstance(run, Failure)
                else record | {"validation": run.result.last}
            )
        records.append(record)

    shared = plans[0][0].method.model_dump()
    varied = {
        key: "various"
        for plan, _ in plans
        for key in shared
        if getattr(plan.method, key, None) != shared[key]
    }
    runs = [run for run in outcomes[: len(cases)] if isinstance(run, Run)]
    made = Sweep(
        repr(plans[0][0].benchmark),
        describe_scale(shared | varied, preset, seeds),
        records,
        runs=runs,
    )
    if out is not None:
        made.save(root / "sweep.json")
        storage.write_bytes(root / "sweep.csv", made.table().spreadsheet())
    return made


def _points(grid: Mapping[str, Sequence[Any]], runs_each: int) -> list[dict[str, Any]]:
    if any(isinstance(values, str) or not hasattr(values, "__len__") for values in grid.values()):
        raise FscilError("Each key of the grid needs a list of one or more values.")
    runs = runs_each * int(np.prod([float(len(values)) for values in grid.values()]))
    if not 1 <= runs <= MOST_RUNS:
        raise FscilError(f"A sweep takes 1 to {MOST_RUNS:,} runs, and this one has {runs:,}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
