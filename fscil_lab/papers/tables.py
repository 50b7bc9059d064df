"""The papers' tables, with our rows under the quoted ones and the errata as notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from fscil_lab.config import readable
from fscil_lab.datasets.registry import DATASETS
from fscil_lab.evaluation import published
from fscil_lab.evaluation.compare import Scales
from fscil_lab.evaluation.entries import Entry, entries, mean_cells
from fscil_lab.papers.errata import errata
from fscil_lab.papers.evidence import Evidence, Scored
from fscil_lab.tables import Table

SWITCHES = {"ssc": "L_ssc", "moti": "L_MoTi", "projector": "projector", "virtual": "virtual"}
QUOTED, WEIGHTED = "quoted", ", weighted"
WEIGHTED_NOTE = (
    "A weighted score counts each class by its size in the paper's test set, so that it compares "
    "with the quoted ones. Our other scores count our test images."
)
Made = tuple[Table, str]
"""A table, and what kind of evidence it shows."""


@dataclass(frozen=True)
class Ours:
    """One row of ours: the seeds of one recipe."""

    entry: Entry
    run: Scored
    """The first of them."""
    recipe: str
    """Its network and preset, where the table has others too."""

    @property
    def name(self) -> str:
        return self.entry.name + self.recipe

    @property
    def about(self) -> Mapping[str, Any]:
        return self.run.about

    @property
    def metrics(self) -> dict[str, str]:
        """What follows its name in each of its rows, and the score in that row."""
        weighted = self.entry.first.sessions[0].weighted is not None
        return ({WEIGHTED: "weighted"} if weighted else {}) | {"": "accuracy"}

    @property
    def scale(self) -> str:
        setup, count = self.entry.first.setup, len(self.entry.results)
        start = "from scratch" if setup.pretraining == "none" else f"from {setup.pretraining}"
        runs = f"mean of {count} runs" if count > 1 else "one run"
        return (
            f"{setup.backbone.replace('_', ' ')} {start}, head {setup.classifier}; {setup.scale}; "
            f"{runs} on {self.about['hardware'].replace('_', '-')}"
            f"{', recorded' * self.run.recorded}; {setup.standing}"
        )


def rows_of(runs: Iterable[Scored]) -> list[Ours]:
    """Like with like: a block for each network and preset, the recorded ones and `paper` first."""
    blocks: dict[tuple[bool, str], dict[int, Scored]] = {}
    for run in sorted(runs, key=lambda run: (not run.recorded, run.about["preset"] != "paper")):
        recipe = f" ({run.result.setup.backbone.replace('_', ' ')}, {run.about['preset']})"
        blocks.setdefault((run.recorded, recipe), {})[id(run.result)] = run
    several, rows = len({recipe for _, recipe in blocks}) > 1, []
    for (_, recipe), block in blocks.items():
        models = [run.result.setup.model for run in block.values()]
        made = entries(("", run.result) for run in block.values())
        made.sort(key=lambda entry: (models.index(entry.first.setup.model), entry.point))
        rows += [Ours(entry, block[id(entry.first)], recipe * several) for entry in made]
    return rows


class Rows:
    """Gathers a table's rows, and the scales of ours."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.scales, self.weighted, self.seeds = Scales(), False, False

    def source(self, ours: Ours) -> str:
        self.weighted |= WEIGHTED in ours.metrics
        self.seeds |= len(ours.entry.results) > 1
        return self.scales.mark(ours.scale)

    def table(self, caption: str, errata: Sequence[str], scores: Iterable[str]) -> Made:
        ours = (self.scales.notes() or ["No run of ours yet."]) + [WEIGHTED_NOTE] * self.weighted
        caption += " ± is the 95% interval over seeds." * self.seeds
        table = Table(self.rows).captioned(caption, *ours, *errata, scores=scores)
        return table, f"measured and {QUOTED}" if self.scales.marks else QUOTED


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
    extras, curves = (
        {"avg": "Average", "params_m": "Parameters (M)"},
        published.curves(paper, number),
    )
    for method, curve in curves.iterrows():
        own = entries[(entries["method"] == method) & entries["metric"].isin(extras)]
        printed = dict(zip(own["metric"].map(extras), own["value"], strict=True))
        sessions = curve.rename(str).to_dict()
        rows.rows.append({"method": method, "source": QUOTED, **sessions, **printed})
    has = set(entries["metric"])
    measured = our_rows(evidence, paper, number)
    # The weighted rows come first, next to the quoted ones that they compare with.
    for suffix, ours in product((WEIGHTED, ""), measured):
        if metric := ours.metrics.get(suffix):
            row: dict[str, Any] = {"method": ours.name + suffix, "source": rows.source(ours)}
            curve = ours.entry.curves(metric)
            for session, values in enumerate(curve.T):
                row |= mean_cells(str(session), values)
            if "avg" in has:
                row |= mean_cells("Average", curve.mean(1))
            if "params_m" in has:
                row["Parameters (M)"] = ours.about.get("parameters", np.nan) / 1e6
            rows.rows.append(row)
    backbone = entries["backbone"].iloc[0].removesuffix("_imagenet").replace("resnet", "ResNet-")
    caption = (
        f"{published.PAPERS[paper]} Table {number}. {title(paper, number)}: accuracy (%) in each "
        f"session, counted from 0. Quoted rows are as printed; that paper uses {backbone}."
    )
    return rows.table(caption, errata(entries), [*map(str, curves.columns), "Average"])


def _data(ours: Ours) -> str:
    return ours.entry.first.setup.data


def motic_ablation(evidence: Evidence) -> Made:
    entries, rows = published.entries(paper="motic", table=4), Rows()
    columns = {"a_base": "base", "a_novel": "new", "a_whole": "last", "avg": "average"}
    entries["variant"] = entries["variant"].str.replace("row", "Row ")
    for variant, printed in entries.groupby("variant", sort=False):
        on = printed["switches"].iloc[0].split("+")
        mark = "yes?" if printed["switches_guessed"].iloc[0] else "yes"
        row = {"data": "CIFAR-100", "model": variant, "source": QUOTED}
        row |= {heading: mark * (switch in on) for switch, heading in SWITCHES.items()}
        names = printed["metric"].map(columns).str.capitalize()
        rows.rows.append(row | dict(zip(names, printed["value"], strict=True)))
    runs = [run for run in evidence.scored_on("cifar100") if run.result.protocol.base == 60]
    runs += evidence.elsewhere(["cifar100"])
    for ours in rows_of(run for run in runs if run.about["method"] == "motic"):
        row = {"data": _data(ours), "model": ours.name, "source": rows.source(ours)}
        row |= {heading: "yes" * ours.run.settings[switch] for switch, heading in SWITCHES.items()}
        for key in columns.values():
            row |= ours.entry.cells(key.capitalize(), lambda r, key=key: r.summary()[key])  # type: ignore[misc]
        rows.rows.append(row)
    caption = (
        "MoTiC Table 4. Ablation: accuracy (%) in the last session, and the average. A ? marks a "
        "guess: the table's ticks were lost from the text that we had."
    )
    scores = [key.capitalize() for key in columns.values()]
    table, status = rows.table(caption, errata(entries, by="variant"), scores)
    table.within = "data"
    return table, status


def _teacher(network: Any, kd: bool, shots: int = 5) -> str:
    if network == "none":
        return "no teacher"
    name = str(readable(network)).replace("resnet", "ResNet-")
    return f"{name}, {'with' if kd else 'no'} KD" + f", {shots}-shot episodes" * (shots != 5)


def ssfe_ablation(evidence: Evidence) -> Made:
    entries, rows = published.entries(paper="ssfe", table=6), Rows()
    titles = {name: DATASETS[name].TITLE for name in entries["dataset"].unique()}
    units = {"acc": "%", "train_time_s": "s"}
    for variant, printed in entries.groupby("variant", sort=False):
        teacher, kd = (part.partition("=")[2] for part in variant.split(";"))
        network, _, episodes = teacher.partition("_")
        cells = {f"{titles[e.dataset]} ({units[e.metric]})": e.value for e in printed.itertuples()}
        cells |= {name: f"{value:.0f}" for name, value in cells.items() if name.endswith("(s)")}
        setting = _teacher(network, kd == "on", 1 if episodes else 5)
        rows.rows.append({"teacher": setting, "source": QUOTED, **cells})
    runs = evidence.elsewhere(titles)
    for dataset in titles:
        default = DATASETS[dataset].PROTOCOLS[0]
        runs = [r for r in evidence.scored_on(dataset) if r.result.protocol == default] + runs
    runs = [run for run in runs if run.about["method"] == "ssfe"]
    runs.sort(key=lambda run: (run.settings["teacher"] != "none", run.settings["kd"]))  # as printed
    for ours in rows_of(runs):
        settings = ours.run.settings
        setting = _teacher(settings["teacher"], settings["kd"], settings["teacher_shots"])
        if settings["teacher"] != "none":
            setting += ", true KL" * (settings["kd"] and settings["distillation"] == "kl")
            setting += f", {settings['teacher_epochs']} epochs"
        metric = next(iter(ours.metrics.values()))  # weighted, if it has that
        name = titles.get(ours.entry.first.setup.dataset, _data(ours))
        row = {"teacher": setting + ours.recipe, "source": rows.source(ours)}
        row |= mean_cells(f"{name} (%)", ours.entry.curves(metric)[:, 0])
        rows.rows.append(row | mean_cells("Our last session (%)", ours.entry.curves(metric)[:, -1]))
    caption = (
        "SSFE-Net Table 6. Session 0 accuracy (%), and the student's quoted training time (s) on "
        "one A5000. KD is knowledge distillation. Our PlantVillage scores count each class by "
        "its size in the paper's test set. Brackets name the student's network and preset."
    )
    named = entries.assign(method=entries["dataset"].map(titles))
    rows.weighted = False  # the caption says so
    scores = {column for row in rows.rows for column in row if column.endswith("(%)")}
    return rows.table(caption, errata(named), scores)
