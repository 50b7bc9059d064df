"""Published rows for a comparison: those that we ship, and the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fscil_lab.errors import FscilError, check_choice
from fscil_lab.evaluation import published
from fscil_lab.evaluation.result import Result

Quoted = Sequence[str] | Mapping[str, Any]
Row = dict[str, Any]
# Last and Average on CIFAR-100's published split, from a pretrained ViT-B/16.
TRANSFORMERS = {"PriViLege": (86.06, 88.08), "TALON": (87.56, 90.39)}


def quoted_rows(result: Result, quoted: Quoted) -> tuple[list[Row], list[str]]:
    """The rows that may stand beside a result, and for each of the others why it may not."""
    wanted = quoted if isinstance(quoted, Mapping) else dict.fromkeys(quoted)
    rows, absent = [], []
    for name, scores in wanted.items():
        if scores is not None:
            rows.append({"model": name, "source": "quoted by you", **_given(name, scores)})
            continue
        known = [*published.entries()["method"].unique(), *TRANSFORMERS]
        check_choice("published method", name, known, also="a mapping from names to scores")
        if isinstance(found := _published(name, result), str):
            absent.append(f"{name} is left out, as {found}.")
        else:
            rows += [{"model": name, **row, "shots": result.protocol.shots} for row in found]
    return rows, absent


def _given(name: str, scores: Any) -> Row:
    if isinstance(scores, Mapping):
        return dict(scores)
    try:
        accuracy = np.asarray(scores, float).ravel()
        first, last = accuracy[[0, -1]]
    except (TypeError, ValueError, IndexError):
        raise FscilError(
            f"Quote {name} by its last accuracy, by each session's, or by a mapping of columns."
        ) from None
    whole = {"Session 0": first, "Average": accuracy.mean()} if len(accuracy) > 1 else {}
    return {"Last": last, **whole}


def _published(name: str, result: Result) -> list[Row] | str:
    setup = result.setup
    if not setup.published_split:
        return "this is not the split that it was published on"
    if name in TRANSFORMERS:
        if setup.dataset != "cifar100" or setup.pretraining in ("none", "ImageNet"):
            return "it is quoted only for CIFAR-100, with a pretrained transformer"
        last, average = TRANSFORMERS[name]
        source = {"source": "quoted, second-hand", "backbone": "ViT-B/16"}
        return [source | {"Last": last, "Average": average}]
    split = published.split_name(result.protocol)
    entries = published.entries(method=name, dataset=setup.dataset, split=split)
    start = entries["backbone"].str.endswith("_imagenet").map({True: "ImageNet", False: "none"})
    fitting = entries[start == setup.pretraining]
    if fitting.empty:
        return "neither paper prints it for this data and protocol with this pretraining"
    rows = []
    for (paper, table), printed in fitting[fitting["usable"]].groupby(["paper", "table"]):
        accuracy, average = (printed[printed["metric"] == m]["value"] for m in ("acc", "avg"))
        row = _given(name, accuracy) if len(accuracy) else {}
        row |= {"source": published.source(paper, table), "pretraining": setup.pretraining}
        row |= {"backbone": printed["backbone"].iloc[0].removesuffix("_imagenet")}
        if len(average):  # as printed, even where that is not the sessions' mean
            row["Average"] = average.iloc[0]
        rows.append(row | {"head": "its own"})
    return rows or "its printed row is a known misprint"
