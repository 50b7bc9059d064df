"""Scoring a run, a recording or any encoder on a benchmark, and setting results side by side."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fscil_lab import storage
from fscil_lab.datasets import registry
from fscil_lab.datasets.layout import describe_left_out
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.entries import Entry, entries
from fscil_lab.evaluation.result import STORED, Result
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.features import recordings
from fscil_lab.features.features import Features
from fscil_lab.features.recordings import Recording
from fscil_lab.heads import NCM, OWN, Head, HeadLike, as_head, head_named
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.images.source import NeedsImages
from fscil_lab.paths import PathLike
from fscil_lab.runs.models import (
    Model,
    Source,
    Sources,
    benchmark_for,
    features_of,
    listed,
    mirrors,
    open_model,
)
from fscil_lab.runs.run import Run
from fscil_lab.runs.stages import learner_of
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer

if TYPE_CHECKING:
    from fscil_lab.evaluation.quoted import Quoted
    from fscil_lab.tables import Table


def head_of(model: Model) -> Head:
    """The head of the model's own result, or else class means."""
    if isinstance(model, Recording):
        return head_named(model.settings["head"])
    if not isinstance(model, Run):
        return NCM()
    if model.settings["head"] == OWN:
        raise FscilError(
            f"{model.about['title']}'s own head was trained with it, and has no settings to "
            "change. Choose a head, such as bayes."
        )
    return model.head


def learner_for(model: Model, features: Features, head: HeadLike | None) -> Learner:
    """With the named head, or else as in the model's own result."""
    if head is not None or not isinstance(model, Run) or model.settings["head"] != OWN:
        return FrozenLearner(features, head_of(model) if head is None else as_head(head))
    benchmark = features.benchmark
    if benchmark.classes[: benchmark.protocol.base] != model.encoder.history.classes:
        raise FscilError(
            f"{model.about['title']}'s own head was trained for other base classes. "
            "Choose a head, such as ncm."
        )
    # float32 runs on any device, so a result that was stored in it comes out again.
    precision = "float32" if model.about["precision"] == "float32" else None
    trainer = Trainer(Runtime.pick(features.device, precision), model.about["seed"])
    return learner_of(model.method, model.network(), features, trainer, model.later_sessions())


def evaluate(
    source: Source,
    benchmark: BenchmarkLike | None = None,
    *,
    head: HeadLike | None = None,
    draws: int = 0,
    mirror: bool = False,
    device: str | None = None,
) -> Result:
    """Take a model through the sessions, and score it after each.

    Args:
        source: a run or its folder; a recording or a pretrained model, by name; an encoder or its
            file; or features or their .npz file.
        benchmark: a benchmark, its name or a folder. A run or a recording has its own.
        head: a head, its name or "file.py:Class". By default a run or a recording has the head
            and the mirroring of its own result, and anything else has class means.
        draws: how often to redraw the shots, for a mean and an interval.
        mirror: average each feature with that of the mirrored image.
        device: where to encode images. By default the best that is present.

    Returns:
        The `Result`, with the accuracy of every session.

    Example:
        >>> import fscil_lab as fl
        >>> round(fl.evaluate("cifar100/motic", head="bayes", mirror=True).last)
        56
    """
    head, model = None if head is None else as_head(head), open_model(source)
    features = features_of(model, benchmark, mirror or (head is None and mirrors(model)), device)
    return scored(model, features, head, draws)


def scored(model: Model, features: Features, head: HeadLike | None, draws: int) -> Result:
    result = run_sessions(learner_for(model, features, head), features, draws)
    return result.trained_as(model.about) if isinstance(model, Run | Recording) else result


def evaluate_on(
    model: Model, dataset: str, data: PathLike | None, split: dict[str, Any], **how: Any
) -> Result:
    """As the command line does: a recording uses its own features, unless the images are given.

    `split` holds options of `fscil_lab.benchmark`, and `how` those of `evaluate`.
    """
    name = registry.dataset_name(dataset)
    if isinstance(model, Recording) and model.has_features and name == model.dataset:
        present = registry.available(name, data)
        own_base = ("base", model.benchmark().protocol.base)
        protocol = dict(item for item in split.items() if item != own_base)
        if set(protocol) <= {"ways", "shots", "sessions"} and not (data and present):
            try:
                mirror = how["mirror"] or (how["head"] is None and mirrors(model))
                features = model.features(mirror, **protocol)
                return scored(model, features, how["head"], how["draws"])
            except NeedsImages:
                if not (data or present):  # no download that the user has not asked for
                    raise
    benchmark = benchmark_for(model, dataset, data, **split)
    for line in describe_left_out(benchmark.left_out, 100):
        print(line, file=sys.stderr)
    return evaluate(model, benchmark, **how)


Results = Result | Sources | Iterable[Result] | Mapping[str, Result]
"""Results, or anything that has one: runs, recordings, sweeps, and their names or folders."""


def result_of(given: Result | Source) -> Result:
    """A result as it is, a run's stored one, or a recording's."""
    if isinstance(given, Result):
        return given
    if isinstance(given, str) and (stored := recorded_result(given)):
        return stored
    model = open_model(given)
    return model.result if isinstance(model, Run) else evaluate(model)


def recorded_result(name: str) -> Result | None:
    """A recording's scores as they were stored, where nothing that ships could give them anew."""
    about = recordings.about(name)
    scorable = name in recordings.names() and (
        recordings.recording(name).has_features or name.startswith("leaves/")
    )
    if scorable or "result" not in about:
        return None
    result = Result.from_dict(storage.unstamped(Path(name), "result", about["result"]))
    return replace(result, setup=replace(result.setup, features=STORED)).trained_as(about)


def entries_of(results: Results) -> list[Entry]:
    """Each recipe's seeds together, under the name that was given or one that tells it apart."""
    if not (opened := [(name, result_of(item)) for name, item in listed(results, seeds=False)]):
        raise FscilError("Give one or more results.")
    return entries(opened)


def compare(
    results: Results, quoted: "Quoted" = (), ranked: bool = True, cost: bool = False
) -> "Table":
    """Set results side by side in a table, with published rows if you ask for them.

    Rows are grouped by data, split and pretraining, and ranked within a group alone. Runs that
    differ in their seed alone share a row, and others are named by the settings that differ. Where
    results have redraws, `vs first` is the paired difference in Last from the group's first.

    Args:
        results: results, runs, recordings or sweeps, or their names or folders. A mapping names
            the rows.
        quoted: published methods' names. Or a mapping from any name to its last accuracy, to each
            session's, or to a mapping of columns; None there stands for the published row.
        ranked: best Last first, or else in the order given.
        cost: add the FLOPs for an image, the training time and the bytes stored for a new class.

    Example:
        >>> import fscil_lab as fl
        >>> table = fl.compare(["cifar100/ce", "cifar100/motic"], quoted={"CEC": None, "X": 51.2})
        >>> table["model"].tolist()
        ['MoTiC', 'CE', 'CEC', 'X']
    """
    from fscil_lab.evaluation.compare import comparison  # pandas takes half a second to import

    quoted = [quoted] if isinstance(quoted, str) else quoted
    return comparison(entries_of(results), quoted, ranked, cost)
