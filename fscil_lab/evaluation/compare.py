"""Results side by side, ranked only among those that can be compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_lab.errors import check_choice
from fscil_lab.evaluation import published
from fscil_lab.evaluation.metrics import plus_minus
from fscil_lab.evaluation.result import Result, summarise
from fscil_lab.tables import Table


class Scales:
    """Numbers each distinct scale of our rows, so that a table's notes can spell them out."""

    def __init__(self) -> None:
        self.marks: dict[str, str] = {}

    def mark(self, scale: str) -> str:
        return self.marks.setdefault(scale, f"ours ({len(self.marks) + 1})")

    def notes(self) -> list[str]:
        return [f"{mark.capitalize()}: {scale}." for scale, mark in self.marks.items()]


def comparison(results: Sequence[tuple[str, Result]], quoted: Sequence[str]) -> Table:
    """The table of `fscil_lab.compare`, of results under their names."""
    groups: list[list[tuple[str, Result]]] = []
    for name, result in results:
        peers = (group for group in groups if all(_peers(result, other) for _, other in group))
        if (group := next(peers, None)) is None:
            groups.append(group := [])
        group.append((name, result))

    rows, notes, scales = [], [], Scales()
    for number, members in enumerate(groups, 1):
        first = members[0][1]
        ours = [_row(name, result, first, scales) for name, result in members]
        ours.sort(key=lambda row: -row["Last"])
        rows += [{"group": number} | row for row in ours + _quoted_rows(first, quoted)]
        notes.append(
            f"Group {number}: {first.setup.data}, {first.protocol}, {first.setup.standing}."
        )
    caption = "Accuracy in percent. Base, New and Harmonic are the last session's."
    if any("vs first" in row for row in rows):
        caption += " ± is the 95% interval over redraws; `vs first` is from the first result given."
    table = Table(rows).astype({"image size": "Int64"}).dropna(axis=1, how="all")
    return table.captioned(caption, *notes, *scales.notes())


def _peers(one: Result, other: Result) -> bool:
    return one.setup.pretraining == other.setup.pretraining and one.setup.same_data(other.setup)


def _row(name: str, result: Result, first: Result, scales: Scales) -> dict[str, Any]:
    setup, summary = result.setup, result.summary()
    row = {
        "model": name,
        "source": scales.mark(setup.training or "not trained by us"),
        "backbone": setup.backbone,
        "image size": setup.image_size,
        "parameters (M)": setup.parameters and setup.parameters / 1e6,
        "pretraining": setup.pretraining,
        "head": setup.head + " + mirror" * setup.mirror,
        "shots": result.protocol.shots,
        "Session 0": summary["first"],
    }
    row |= {
        key.capitalize(): summary[key] for key in ("last", "average", "base", "new", "harmonic")
    }
    lasts, reference = (np.array([summarise(d)["last"] for d in r.draws]) for r in (result, first))
    if len(lasts):
        row["Last, redrawn"] = plus_minus(lasts)
        if result is not first and (len(lasts), result.drawn_from) == (
            len(reference),
            first.drawn_from,
        ):
            row["vs first"] = plus_minus(lasts - reference, sign="+")
    return row


def _quoted_rows(result: Result, methods: Sequence[str]) -> list[dict[str, Any]]:
    for method in methods:
        check_choice("published method", method, published.entries()["method"].unique())
    if not (methods and result.setup.published_split):
        return []
    backbone = {"none": "", "ImageNet": "_imagenet"}.get(result.setup.pretraining, "other")
    entries = published.entries(
        dataset=result.setup.dataset,
        split=published.split_name(result.protocol),
        backbone=result.setup.backbone + backbone,
    )
    rows = []
    chosen = entries[entries["method"].isin(methods) & entries["usable"]]
    for (paper, table, method), printed in chosen.groupby(["paper", "table", "method"]):
        accuracy, average = (printed[printed["metric"] == m]["value"] for m in ("acc", "avg"))
        rows.append(
            {
                "model": method,
                "source": published.source(paper, table),
                "backbone": result.setup.backbone,
                "pretraining": result.setup.pretraining,
                "head": "its own",
                "shots": result.protocol.shots,
                "Session 0": accuracy.iloc[0] if len(accuracy) else np.nan,
                "Last": accuracy.iloc[-1] if len(accuracy) else np.nan,
                "Average": average.iloc[0] if len(average) else accuracy.mean(),
            }
        )
    return rows
