"""Evaluating on a data set that is only named, as the command line gives it."""

from pathlib import Path
from typing import Any

from fscil_lab.data import registry
from fscil_lab.data.folder import class_folders
from fscil_lab.data.images import NeedsImages
from fscil_lab.evaluation.result import Result
from fscil_lab.features.recordings import Recording
from fscil_lab.runs.evaluate import Model, evaluate
from fscil_lab.runs.run import Run


def evaluate_on(
    model: Model, dataset: str, data: Path | None, split: dict[str, Any], **how: Any
) -> Result:
    """A run reuses its own split, and a recording its own features, where the options allow.

    `split` holds options of `fscil_lab.benchmark`, and `how` those of `evaluate`.
    """
    name = registry.dataset_name(dataset)
    if isinstance(model, Recording) and model.has_features and name == model.dataset:
        present = registry.available(name, data)
        protocol = dict(set(split.items()) - {("base", model.benchmark().protocol.base)})
        if set(protocol) <= {"ways", "shots", "sessions"} and not (data and present):
            try:
                return evaluate(model.features(how["mirror"], **protocol), **how)
            except NeedsImages:
                if not (data or present):  # no download that the user has not asked for
                    raise
    if isinstance(model, Run) and _is_own_split(model, dataset, split):
        own = model.benchmark_at(dataset, data or model.split["source"]["data"])
        return evaluate(model, own, **how)
    return evaluate(model, registry.benchmark(dataset, data=data, **split), **how)


def _is_own_split(run: Run, dataset: str, split: dict[str, Any]) -> bool:
    own = run.split["protocol"] | {"split_seed": run.split["source"]["split_seed"]}
    if (
        not split.items() <= own.items()
        or (registry.dataset_name(dataset) or "folder") != run.split["name"]
    ):
        return False
    if run.split["name"] != "folder":
        return True
    # The run's folder may have moved or grown; another folder shares few of its file names.
    files = {file for files in class_folders(Path(dataset))[1].values() for file in files}
    trained = run.split["base"]["images"]
    return len(files.intersection(trained)) > len(trained) / 2
