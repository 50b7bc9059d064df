"""The papers' tables, with our rows under the quoted ones and the errata as notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fscil_lab.data.registry import DATASETS
from fscil_lab.evaluation import published
from fscil_lab.evaluation.compare import Scales
from fscil_lab.evaluation.result import Result
from fscil_lab.features.recordings import recording
from fscil_lab.papers.evidence import SWITCHES, Evidence, grouped
from fscil_lab.papers.record import ABLATION
from fscil_lab.runs.evaluate import evaluate
from fscil_lab.runs.run import Run
from fscil_lab.tables import Table

QUOTED = "quoted"


@dataclass(frozen=True)
class Ours:
    """One row of ours: the results of one recipe's seeds."""

    results: list[Result]
    about: dict[str, Any]
    seconds: float = np.nan

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Ours":
        stages = [s for run in runs for s in (run.about, run.about["earlier_stage"]) if s]
        return cls(
            [run.result for run in runs],
            runs[0].about,
            sum(s["seconds"] for s in stages) / len(runs),
        )

    @property
    def name(self) -> str:
        return self.results[0].setup.model

    @property
    def curve(self) -> np.ndarray:
        return np.mean([[s.accuracy for s in result.sessions] for result in self.results], 0)

    def mean(self, key: str) -> float:
        return float(np.mean([result.summary()[key] for result in self.results]))

    @property
    def scale(self) -> str:
        setup, count = self.results[0].setup, len(self.results)
        scale = setup.scale.split(", seed")[0]
        return (
            f"{setup.backbone}, pretraining: {setup.pretraining}, head {setup.head}; {scale}; "
            f"{f'mean of {count} runs' if count > 1 else 'one run'} on {self.about['hardware']}; "
            f"{setup.standing}"
        )


def recorded(names: Sequence[str]) -> list[Ours]:
    opened = [recording(f"cifar100/{name}") for name in names]
    return [Ours([evaluate(each)], each.about) for each in opened]


class Rows:
    """Gathers a table's rows, and the scales of ours."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.scales = Scales()

    def source(self, ours: Ours) -> str:
        return self.scales.mark(ours.scale)

    def table(self, caption: str, errata: Sequence[str]) -> Table:
        ours = self.scales.notes() or ["No run of ours yet."]
        return Table(self.rows).captioned(caption, *ours, *errata)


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

    def fits(run: Run) -> bool:
        same_start = run.settings["pretrained"] == first["backbone"].endswith("_imagenet")
        return same_start and published.split_name(run.result.protocol) == first["split"]

    ours = [Ours.of(runs) for runs in grouped(evidence.runs_on(first["dataset"], fits))]
    return (recorded(["ce", "motic"]) if first["dataset"] == "cifar100" else []) + ours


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


def accuracy_table(evidence: Evidence, paper: str, number: int) -> Table:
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
        sessions = {str(t): value for t, value in enumerate(ours.curve)}
        rows.rows.append({"method": ours.name, "source": rows.source(ours), **sessions, **shown})
    backbone = entries["backbone"].iloc[0].removesuffix("_imagenet")
    caption = (
        f"{published.PAPERS[paper]} Table {number}. {title(paper, number)}: accuracy (%) in each "
        f"session, counted from 0. Quoted rows are as printed; that paper uses {backbone}."
    )
    return rows.table(caption, errata(entries))


def motic_ablation(evidence: Evidence) -> Table:
    entries, rows = published.entries(paper="motic", table=4), Rows()
    columns = {"a_base": "base", "a_novel": "new", "a_whole": "last", "avg": "average"}
    for variant, printed in entries.groupby("variant", sort=False):
        note = printed["note"].iloc[0]
        on = note.rpartition(": ")[2].split("+")
        mark = "yes?" if "guessed" in note else "yes"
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
    runs = evidence.runs_on(
        "cifar100", lambda run: run.about["method"] == "motic" and run.result.protocol.base == 60
    )
    for ours in recorded(list(ABLATION)) + [Ours.of(group) for group in grouped(runs)]:
        switches = {switch: "yes" * ours.about["settings"][switch] for switch in SWITCHES}
        values = {key.capitalize(): ours.mean(key) for key in columns.values()}
        rows.rows.append({"source": rows.source(ours), **switches, **values})
    flawed = entries[entries["note"].str.startswith("erratum")]
    notes = errata(flawed.assign(note=flawed["note"].str.split("; switches").str[0]), by="variant")
    caption = (
        "MoTiC Table 4. CIFAR-100 ablation: accuracy (%) in the last session, and the average. "
        "A ? marks a guess: the table's ticks were lost from the text that we had."
    )
    return rows.table(caption, notes)


def ssfe_ablation(evidence: Evidence) -> Table:
    entries, rows = published.entries(paper="ssfe", table=6), Rows()
    titles = {name: DATASETS[name].TITLE for name in entries["dataset"].unique()}
    units = {"acc": "%", "train_time_s": "s"}
    for variant, printed in entries.groupby("variant", sort=False):
        cells = {f"{titles[e.dataset]} ({units[e.metric]})": e.value for e in printed.itertuples()}
        rows.rows.append({"setting": variant.replace(";", ", "), "source": QUOTED, **cells})
    for dataset, name in titles.items():
        for runs in grouped(evidence.runs_on(dataset, lambda run: run.about["method"] == "ssfe")):
            ours, settings = Ours.of(runs), runs[0].settings
            kd = settings["kd"] and settings["teacher"] != "none"
            setting = f"teacher={settings['teacher']}, kd={'on' if kd else 'off'}"
            setting += ", 1-shot episodes" * (settings["teacher_shots"] == 1)
            cells = {
                f"{name} (%)": ours.mean("first"),
                f"{name} (s)": np.mean([run.seconds for run in runs]),
            }
            rows.rows.append({"setting": setting, "source": rows.source(ours), **cells})
    caption = (
        "SSFE-Net Table 6. Session 0 accuracy (%) and the student's training time (s; quoted times "
        "are for one A5000)."
    )
    named = entries.assign(method=entries["dataset"].map(titles))
    return rows.table(caption, errata(named))
