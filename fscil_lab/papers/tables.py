"""The papers' tables, with our rows under the quoted ones and the errata as notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fscil_lab.config import readable
from fscil_lab.datasets.registry import DATASETS
from fscil_lab.evaluation import published
from fscil_lab.evaluation.compare import Scales
from fscil_lab.papers.evidence import SWITCHES, Evidence, Scored, grouped
from fscil_lab.tables import Table

QUOTED, WEIGHTED = "quoted", ", weighted"
WEIGHTED_NOTE = (
    "A weighted row counts each class by its size in the paper's test set, which is what compares "
    "with the quoted rows; the others count our test images."
)
Made = tuple[Table, str]
"""A table, and what kind of evidence it shows."""


@dataclass(frozen=True)
class Ours:
    """One row of ours: the seeds of one recipe."""

    runs: Sequence[Scored]

    @property
    def about(self) -> Mapping[str, Any]:
        return self.runs[0].about

    @property
    def name(self) -> str:
        return self.runs[0].result.setup.model

    def curves(self) -> dict[str, np.ndarray]:
        """Each session's accuracy; and weighted, where the paper's test set is another."""
        sessions = [run.result.sessions for run in self.runs]
        curves = {"": np.mean([[s.accuracy for s in each] for each in sessions], 0)}
        if sessions[0][0].weighted is not None:
            curves[WEIGHTED] = np.array([[s.weighted for s in each] for each in sessions]).mean(0)
        return curves

    def mean(self, key: str) -> float:
        return float(np.mean([run.result.summary()[key] for run in self.runs]))

    @property
    def scale(self) -> str:
        first, count = self.runs[0], len(self.runs)
        setup, runs = first.result.setup, f"mean of {count} runs" if count > 1 else "one run"
        return (
            f"{setup.backbone}, pretraining: {setup.pretraining}, head {setup.head}"
            f"{' + mirror' * setup.mirror}; {setup.scale}; {runs} on {self.about['hardware']}"
            f"{', recorded' * first.recorded}; {setup.standing}"
        )


def rows_of(runs: Iterable[Scored]) -> list[Ours]:
    return [Ours(group) for group in grouped(runs)]


class Rows:
    """Gathers a table's rows, and the scales of ours."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.scales, self.weighted = Scales(), False

    def source(self, ours: Ours) -> str:
        self.weighted |= WEIGHTED in ours.curves()
        return self.scales.mark(ours.scale)

    def table(self, caption: str, errata: Sequence[str]) -> Made:
        ours = (self.scales.notes() or ["No run of ours yet."]) + [WEIGHTED_NOTE] * self.weighted
        table = Table(self.rows).captioned(caption, *ours, *errata)
        return table, f"measured and {QUOTED}" if self.scales.marks else QUOTED


def errata(entries: pd.DataFrame, by: str = "method") -> list[str]:
    """One note for each flawed row."""
    notes = []
    for name, flawed in entries[entries["note"] != ""].groupby(by, sort=False):
        parts = []
        for note, cells in flawed.groupby("note", sort=False):
            sessions = cells.loc[cells["metric"] == "acc", "session"].astype(int).astype(str)
            where = f"session {', '.join(dict.fromkeys(sessions))}: " if len(sessions) else ""
            parts.append(
                where + note.replace("erratum: ", "").replace("erratum (inferred): ", "probably ")
            )
        notes.append(f"{name}, {'; '.join(parts)}.")
    return notes


def our_rows(evidence: Evidence, paper: str, number: int) -> list[Ours]:
    """Every run on a table's data set and protocol, with its kind of pretraining."""
    first = published.entries(paper=paper, table=number).iloc[0]

    def fits(run: Scored) -> bool:
        same_start = run.settings["pretrained"] == first["backbone"].endswith("_imagenet")
        same_split = published.split_name(run.result.protocol) == first["split"]
        return same_start and same_split and not run.ablation

    return rows_of(filter(fits, evidence.scored_on(first["dataset"])))


def title(paper: str, number: int) -> str:
    first = published.entries(paper=paper, table=number).iloc[0]
    start = "ImageNet weights" if first["backbone"].endswith("_imagenet") else "from scratch"
    split = (
        first["split"]
        .replace("+", " + ")
        .replace("x", "×")
        .replace("way", "-way ")
        .replace("shot", "-shot")
    )
    return f"{DATASETS[first['dataset']].TITLE}, {split}, {start}"


def accuracy_table(evidence: Evidence, paper: str, number: int) -> Made:
    entries, rows = published.entries(paper=paper, table=number), Rows()
    extras = {"avg": "Average", "params_m": "Parameters (M)"}
    for method, curve in published.curves(paper, number).iterrows():
        own = entries[(entries["method"] == method) & entries["metric"].isin(extras)]
        printed = {
            extras[metric]: value for metric, value in zip(own["metric"], own["value"], strict=True)
        }
        rows.rows.append(
            {"method": method, "source": QUOTED, **curve.rename(str).to_dict(), **printed}
        )
    for ours in our_rows(evidence, paper, number):
        measured = {
            "Average": ours.mean("average"),
            "Parameters (M)": ours.about.get("parameters", np.nan) / 1e6,
        }
        shown = {
            key: value for key, value in measured.items() if any(key in row for row in rows.rows)
        }
        for kind, curve in ours.curves().items():
            sessions = {str(t): value for t, value in enumerate(curve)}
            row = {"method": ours.name + kind, "source": rows.source(ours), **sessions}
            rows.rows.append(row | shown)
    backbone = entries["backbone"].iloc[0].removesuffix("_imagenet")
    caption = (
        f"{published.PAPERS[paper]} Table {number}. {title(paper, number)}: accuracy (%) in each "
        f"session, counted from 0. Quoted rows are as printed; that paper uses {backbone}."
    )
    return rows.table(caption, errata(entries))


def motic_ablation(evidence: Evidence) -> Made:
    entries, rows = published.entries(paper="motic", table=4), Rows()
    columns = {"a_base": "base", "a_novel": "new", "a_whole": "last", "avg": "average"}
    for variant, printed in entries.groupby("variant", sort=False):
        on = printed["switches"].iloc[0].split("+")
        mark = "yes?" if printed["switches_guessed"].iloc[0] else "yes"
        values = {
            columns[m].capitalize(): v
            for m, v in zip(printed["metric"], printed["value"], strict=True)
        }
        rows.rows.append(
            {
                "source": f"{QUOTED}, {variant.replace('row', 'row ')}",
                **{s: mark * (s in on) for s in SWITCHES},
                **values,
            }
        )
    runs = [run for run in evidence.scored_on("cifar100") if run.about["method"] == "motic"]
    for ours in rows_of(run for run in runs if run.result.protocol.base == 60):
        switches = {switch: "yes" * ours.about["settings"][switch] for switch in SWITCHES}
        values = {key.capitalize(): ours.mean(key) for key in columns.values()}
        rows.rows.append({"source": rows.source(ours), **switches, **values})
    caption = (
        "MoTiC Table 4. CIFAR-100 ablation: accuracy (%) in the last session, and the average. "
        "A ? marks a guess: the table's ticks were lost from the text that we had."
    )
    return rows.table(caption, errata(entries, by="variant"))


def ssfe_ablation(evidence: Evidence) -> Made:
    entries, rows = published.entries(paper="ssfe", table=6), Rows()
    titles = {name: DATASETS[name].TITLE for name in entries["dataset"].unique()}
    units = {"acc": "%", "train_time_s": "s"}
    for variant, printed in entries.groupby("variant", sort=False):
        cells = {f"{titles[e.dataset]} ({units[e.metric]})": e.value for e in printed.itertuples()}
        rows.rows.append({"setting": variant.replace(";", ", "), "source": QUOTED, **cells})
    for dataset, name in titles.items():
        runs = [run for run in evidence.scored_on(dataset) if run.about["method"] == "ssfe"]
        for ours in rows_of(r for r in runs if r.result.protocol == DATASETS[dataset].PROTOCOLS[0]):
            settings = ours.about["settings"]
            kd = settings["kd"] and settings["teacher"] != "none"
            setting = f"teacher={readable(settings['teacher'])}, kd={'on' if kd else 'off'}"
            setting += ", 1-shot episodes" * (settings["teacher_shots"] == 1)
            seconds = np.mean([run.about["seconds"] for run in ours.runs])
            for kind, curve in ours.curves().items():
                cells = {f"{name} (%)": curve[0], f"{name} (s)": seconds}
                rows.rows.append({"setting": setting + kind, "source": rows.source(ours), **cells})
    caption = (
        "SSFE-Net Table 6. Session 0 accuracy (%) and the student's training time (s; quoted times "
        "are for one A5000)."
    )
    named = entries.assign(method=entries["dataset"].map(titles))
    return rows.table(caption, errata(named))
