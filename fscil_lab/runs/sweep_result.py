"""What a sweep found: a record for each run, and one table of them all."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Required, TypedDict

import numpy as np

from fscil_lab import __version__, storage
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.metrics import plus_minus
from fscil_lab.paths import PathLike, bundled
from fscil_lab.runs.run import Run
from fscil_lab.symbols import setting_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fscil_lab.tables import Table


class Record(TypedDict, total=False):
    """One run of a sweep, with its scores in percent or else its `error`."""

    method: Required[str]
    point: Required[dict[str, Any]]
    """Its values of the grid's settings."""
    seed: Required[int]
    error: str
    validation: float
    """The last session of its twin on the validation protocol."""
    first: float
    last: float
    average: float
    drop: float
    base: float
    new: float
    harmonic: float
    forgetting: float
    gacc: float
    cosine: float
    """The mean between test images of different base classes."""


COLUMNS = {"validation": "Validation", "first": "Session 0", "last": "Last", "average": "Average"}
COLUMNS |= {"base": "Base", "new": "New"}


def by_seed(records: list[Any], key: str) -> dict[int, float]:
    return {record["seed"]: record[key] for record in records if key in record}


def point_name(record: Record) -> str:
    point = (f"{setting_name(key)} = {value}" for key, value in record["point"].items())
    return ", ".join([record["method"], *point])


def _row(group: list[Record], first: list[Record]) -> dict[str, Any]:
    lasts, reference = by_seed(group, "last"), by_seed(first, "last")
    row: dict[str, Any] = {"method": group[0]["method"], **group[0]["point"], "runs": len(lasts)}
    for key, column in COLUMNS.items():
        if scores := list(by_seed(group, key).values()):
            row[column] = plus_minus(np.array(scores))
    paired = [lasts[seed] - reference[seed] for seed in lasts if seed in reference]
    if paired and group is not first:
        row["Last vs first"] = plus_minus(np.array(paired), "+")
    return row


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `fscil_lab.sweep` found. Test scores are to report; only `validation` may choose.

    Attributes:
        records: for each run, its method, point of the grid, seed, and scores or error.
        runs: those that finished, in the same order. A sweep that was loaded has none.
    """

    data: str
    scale: str
    records: list[Record]
    recorded: bool = False
    runs: list[Run] = field(default_factory=list, compare=False)

    @property
    def failures(self) -> list[str]:
        """A line for each run that failed."""
        return [
            f"{point_name(r)}, seed {r['seed']}: {r['error']}" for r in self.records if "error" in r
        ]

    @property
    def caption(self) -> str:
        """Whose numbers these are, on what data and at what scale."""
        whose = "Ours, recorded" if self.recorded else "Measured here"
        return f"{whose}: {self.data}; {self.scale}."

    def named_runs(self, seeds: bool = True) -> list[tuple[str, Run]]:
        """Each finished run under its method, point and, if there are several `seeds`, seed."""
        if not self.runs:
            raise FscilError("This sweep holds scores and no runs. Pass the folder of its runs.")
        scored = [record for record in self.records if "last" in record]
        seeds = seeds and any(record["seed"] for record in scored)
        names = [point_name(record) + f", seed {record['seed']}" * seeds for record in scored]
        return list(zip(names, self.runs, strict=True))

    def table(self) -> "Table":
        """Means over seeds with 95% intervals, best on validation first."""
        from fscil_lab.tables import Table

        groups: dict[str, list[Record]] = {}
        for record in self.records:
            groups.setdefault(point_name(record), []).append(record)
        first = next(iter(groups.values()))

        def validation(group: list[Record]) -> float:
            return float(np.mean(list(by_seed(group, "validation").values()) or [-1]))

        order = "Not ranked, as nothing was trained on the validation protocol."
        if by_seed(self.records, "validation"):
            order = "Ranked by Validation, the last session of the validation protocol."
        ranked = sorted(groups.values(), key=validation, reverse=True)
        return Table([_row(group, first) for group in ranked]).captioned(
            f"{self.caption} Accuracy in percent; ± is the 95% interval over seeds. {order} "
            f"Differences are from {point_name(first[0])}, paired by seed on the same shots.",
            *(f"Failed: {failure}" for failure in self.failures),
            scores=COLUMNS.values(),
        )

    def plot(self, key: str | None = None) -> "Figure":
        """Accuracy against one setting of the grid, by default the first."""
        from fscil_lab.plots.sweeps import sweep_figure

        return sweep_figure([self], key or next(iter(self.records[0]["point"]), ""))

    def save(self, path: Path, **about: Any) -> None:
        """Write its records as JSON, with anything else to be said `about` it."""
        content = {"data": self.data, "scale": self.scale, "fscil_lab": __version__, **about}
        storage.write_json(path, "sweep", content | {"records": self.records})

    @classmethod
    def load(cls, path: PathLike) -> "Sweep":
        """Open a `sweep.json`."""
        stored = storage.read_json(Path(path), "sweep")
        return cls(stored["data"], stored["scale"], stored["records"], recorded=True)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def recorded_sweeps() -> list[Sweep]:
    """The sweeps over λ_MoTi that ship with the package."""
    return [Sweep.load(path) for path in sorted(bundled("data").glob("*/lambda_moti*.json"))]
