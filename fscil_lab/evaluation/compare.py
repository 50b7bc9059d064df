"""Results side by side, ranked only among those that can be compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_lab.encoders.backbones import ALIASES
from fscil_lab.evaluation.entries import Entry
from fscil_lab.evaluation.metrics import plus_minus
from fscil_lab.evaluation.quoted import Quoted, quoted_rows
from fscil_lab.evaluation.result import Result, summarise
from fscil_lab.tables import Table

SCORES = {"Session 0": "first", "Last": "last", "Average": "average"}
SCORES |= {"Base": "base", "New": "new", "Harmonic": "harmonic"}
WEIGHTED = "Last, weighted"
SHORT_NAMES = {full: short for short, full in ALIASES.items()}


class Scales:
    """Numbers each distinct scale of our rows, so that a table's notes can spell them out."""

    def __init__(self) -> None:
        self.marks: dict[str, str] = {}

    def mark(self, scale: str) -> str:
        return self.marks.setdefault(scale, f"ours ({len(self.marks) + 1})")

    def notes(self) -> list[str]:
        return [f"{mark.capitalize()}: {scale}." for scale, mark in self.marks.items()]


def comparison(entries: Sequence[Entry], quoted: Quoted, ranked: bool, cost: bool) -> Table:
    """The table of `fscil_lab.compare`."""
    groups: list[list[Entry]] = []
    for entry in entries:
        peers = (g for g in groups if not any(_apart(entry.first, other.first) for other in g))
        if (group := next(peers, None)) is None:
            groups.append(group := [])
        group.append(entry)

    rows, notes, scales = [], [], Scales()
    for number, members in enumerate(groups, 1):
        first = members[0].first
        ours = [
            _row(entry, members[0], scales) | (_cost(entry) if cost else {}) for entry in members
        ]
        if ranked:
            ours.sort(key=lambda row: -row["Last"])
        theirs, absent = quoted_rows(first, quoted)
        # The user's own numbers cannot be checked against a group, so they join the first alone.
        theirs = [row for row in theirs if number == 1 or row["source"] != "quoted by you"]
        rows += [{"group": number} | row for row in ours + theirs]
        data = f"Group {number}: {first.setup.data}, {first.protocol}, {first.setup.standing}."
        why = _apart(first, groups[0][0].first) or "its images differ"
        apart = [f"It is not ranked with group 1, as {why}."] * (number > 1)
        notes.append(" ".join([data, *apart, *absent]))

    caption = "Accuracy in percent. Base, New and Harmonic are the last session's."
    if any(len(entry.results) > 1 for entry in entries):
        caption += " ± is the 95% interval over seeds."
    if any("Last, redrawn" in row for row in rows):
        caption += " Redrawn: the mean and 95% interval over random shots."
    if any("vs first" in row for row in rows):
        caption += " Vs first: from the first result given, on the same draws."
    whole = ["image size", "shots", *["bytes a class"] * cost]
    table = Table(rows).astype(dict.fromkeys(whole, "Int64")).dropna(axis=1, how="all")
    scores = [*SCORES, WEIGHTED, "gAcc", "Last, redrawn"]
    return table.captioned(caption, *notes, *scales.notes(), scores=scores)


def _apart(one: Result, other: Result) -> str:
    """Why two results cannot be ranked together; "" if they can."""
    if (ours := one.setup).pretraining != (theirs := other.setup).pretraining:
        return f"its pretraining is {ours.pretraining}, and not {theirs.pretraining}"
    if ours.same_data(theirs):
        return ""
    if ours.data != theirs.data:
        return "it is on other data"
    if one.protocol != other.protocol:
        return "it has another protocol"
    return "it learns from or tests on other images"


def _row(entry: Entry, first: Entry, scales: Scales) -> dict[str, Any]:
    setup = entry.first.setup
    row = {
        "model": entry.name,
        "source": scales.mark(entry.training or "not trained by us"),
        "backbone": SHORT_NAMES.get(setup.backbone, setup.backbone),
        "image size": setup.image_size,
        "parameters (M)": setup.parameters and setup.parameters / 1e6,
        "pretraining": setup.pretraining,
        "head": setup.head + " + mirror" * setup.mirror,
        "keeps": setup.keeps,
        "shots": entry.first.protocol.shots,
    }
    for column, key in SCORES.items():
        row |= entry.cells(column, lambda result, key=key: result.summary()[key])  # type: ignore[misc]
    row |= entry.cells(WEIGHTED, lambda result: result.sessions[-1].weighted)
    row |= entry.cells("Forgetting", lambda result: result.forgetting)
    row |= entry.cells("gAcc", lambda result: result.gacc)
    if len(lasts := _redrawn(entry)):
        row["Last, redrawn"], reference = plus_minus(lasts), _redrawn(first)
        paired = (len(lasts), entry.first.drawn_from) == (len(reference), first.first.drawn_from)
        if entry is not first and paired:
            row["vs first"] = plus_minus(lasts - reference, sign="+")
    return row


def _redrawn(entry: Entry) -> np.ndarray:
    """Last under each draw that all the seeds have, averaged over the seeds."""
    draws = zip(*(result.draws for result in entry.results), strict=False)
    return np.array([np.mean([summarise(each)["last"] for each in seeds]) for seeds in draws])


def _cost(entry: Entry) -> dict[str, Any]:
    setup = entry.first.setup
    return {
        "MFLOPs an image": setup.flops and setup.flops / 1e6,
        "training (s)": entry.cells("", lambda result: result.setup.seconds)[""],
        "bytes a class": setup.class_bytes,
    }
