"""Everything that stands for a model: a run, a recording, an encoder, features, or their names."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.encoders import Encoder, opening, pretrained
from fscil_lab.encoders.backbones import WeightsUnavailable
from fscil_lab.encoders.importing import Unprepared
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.evaluation.leaks import check_no_leak, familiar
from fscil_lab.features import file as feature_file
from fscil_lab.features import recordings
from fscil_lab.features.features import Features
from fscil_lab.features.file import FeatureFile
from fscil_lab.features.recordings import Recording
from fscil_lab.images.files import FileImages
from fscil_lab.images.walk import image_files, wrapping_folders
from fscil_lab.methods import Method
from fscil_lab.methods.building import preprocessing
from fscil_lab.paths import PathLike
from fscil_lab.runs.run import RECORD, Run, finished
from fscil_lab.runs.sweep_result import Sweep

Model = Run | Recording | Encoder | FeatureFile | Features
Source = Model | PathLike
Sources = Source | Sweep | Iterable[Source | Sweep] | Mapping[str, Source]
"""One model or several; a mapping names them. A sweep or a folder of runs stands for its runs."""


def open_model(source: Any, **stated: Any) -> Model:
    """A recording or a pretrained model by name, a run by folder, or else a file.

    `stated` is what the user says of it, such as its `backbone`.
    """
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise FscilError(_not_a_model(source))
    path, recorded = Path(source).expanduser(), recordings.names()
    if source in (*recorded, *pretrained.ALIASES) and path.exists():
        raise FscilError(
            f"{source!r} names both an encoder and a path here. Write ./{source} for the path, or "
            "run this from another folder."
        )
    if path.is_dir():
        if not (path / RECORD).exists():
            inside = [str(folder) for folder in _run_folders(path)]
            hint = f"Name one of the runs in it: {listing(inside, 3)}." if inside else ""
            raise FscilError(f"{path} is not a run's folder, as it has no {RECORD}. {hint}".strip())
        return Run(path, **_only(stated, path, "method", "backbone"))
    if path.suffix.lower() in feature_file.SUFFIXES:
        return FeatureFile(path, **_only(stated, path, "name", "pretraining", "backbone"))
    if source not in recorded and (path.exists() or path.suffix.lower() in opening.SUFFIXES):
        return Encoder.load(path, **stated)
    _only(stated, source)
    if source in recorded:
        return recordings.recording(str(source))
    if not pretrained.is_known(str(source)):
        others = "a timm model's name, a run's folder, or a file of weights or features"
        check_choice("encoder", str(source), [*recorded, *pretrained.ALIASES], also=others)
    try:
        return pretrained.Pretrained(str(source))
    except WeightsUnavailable as error:
        raise WeightsUnavailable(
            f"{error} These encoders work offline: {listing(recorded)}."
        ) from None


def _only(stated: dict[str, Any], source: Any, *keys: str) -> dict[str, Any]:
    if others := [key for key in stated if key not in keys]:
        raise FscilError(f"{listing(others)} cannot be stated for {source}.")
    return stated


def _not_a_model(source: Any) -> str:
    from torch import nn

    if isinstance(source, nn.Module):
        return (
            "Say how this module's images are prepared: fscil_lab.Encoder.of(module, image_size)."
        )
    if isinstance(source, Sweep):
        return "This takes one model. Pass one of the sweep's, such as sweep.runs[0]."
    if isinstance(source, Method) or (isinstance(source, type) and issubclass(source, Method)):
        return "A method has no weights yet. Pass the run that fscil_lab.train makes of it."
    return (
        "A model is a run, a recording, an encoder or features, or the name, folder or file of "
        f"one; not a {type(source).__name__}."
    )


def _run_folders(root: Path) -> list[Path]:
    return [folder for folder in sorted(root.iterdir()) if finished(folder)]


def listed(given: Any, seeds: bool = True) -> list[tuple[str, Any]]:
    """(name or "", item) of one item or several, with the runs of each sweep or folder of runs.

    Without `seeds`, runs that differ in their seed alone share a name.
    """
    if isinstance(given, Mapping):
        named = [(name, listed(item, seeds)) for name, item in given.items()]
        return [
            (f"{name}: {own}" if own and len(dict(items)) > 1 else str(name), item)
            for name, items in named
            for own, item in items
        ]
    if isinstance(given, Sweep):
        return given.named_runs(seeds)
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        inside = _run_folders(path) if path.is_dir() and not (path / RECORD).exists() else []
        return [("", folder) for folder in inside] or [("", given)]
    if isinstance(given, Collection | Iterator):
        return [pair for item in given for pair in listed(item, seeds)]
    return [("", given)]


def encoder_of(source: Source, benchmark: Benchmark | None = None) -> Encoder:
    """The encoder of a run, a recording, a pretrained model or a file.

    Args:
        source: any of those, or its folder, name or path.
        benchmark: gives a checkpoint the preprocessing that was not stated: its `paper` preset's.

    Example:
        >>> import fscil_lab as fl
        >>> fl.encoder_of("leaves/motic").rotations
        2
    """
    model = open_model(source)
    if isinstance(model, Features):
        model = model.source
    if isinstance(model, FeatureFile):
        raise model.refusal()
    if isinstance(model, Unprepared):
        if benchmark is None:
            raise model.refusal()
        paper = preprocessing(Method().resolve("paper", benchmark.name))
        return model.prepared(*paper, f"the paper preset for {benchmark.name}")
    return model if isinstance(model, Encoder) else model.encoder


def benchmark_for(
    model: Model, dataset: Any, data: PathLike | None = None, **split: Any
) -> Benchmark:
    """A benchmark that is only named. A run reuses its own split, where the options allow."""
    if not isinstance(dataset, str | os.PathLike):
        return as_benchmark(dataset)
    if isinstance(model, Run) and (own := _own_split(model, dataset, data, split)):
        return own
    return registry.benchmark(dataset, data=data, **split)


def _own_split(
    run: Run, dataset: PathLike, data: PathLike | None, split: dict[str, Any]
) -> Benchmark | None:
    reading = ("classes", "skip_broken", "look_alikes")
    asked = {key: value for key, value in split.items() if key not in reading}
    own = run.split["protocol"] | {"split_seed": run.split["source"]["split_seed"]}
    name = registry.dataset_name(dataset) or "folder"
    if not asked.items() <= own.items() or name != run.split["name"]:
        return None
    if name != "folder":
        return run.benchmark_at(dataset, data or run.split["source"]["data"])
    # The run's folder may have moved or grown. Another has other names, or other pictures.
    files = image_files(Path(dataset).expanduser())
    prefix, trained = wrapping_folders(files), run.split["base"]["images"]
    if len({file.removeprefix(prefix) for file in files} & set(trained)) <= len(trained) / 2:
        return None
    images = FileImages(Path(dataset).expanduser() / prefix, trained)
    readable = np.setdiff1d(np.arange(len(trained)), list(images.broken(np.arange(len(trained)))))
    same = familiar(run.encoder.history, images, readable)[0].sum() > len(trained) / 2
    return run.benchmark_at(dataset) if same else None


def features_of(
    source: Source,
    benchmark: BenchmarkLike | None = None,
    mirror: bool = False,
    device: str | None = None,
) -> Features:
    """A model's features of a benchmark. Images are encoded when first needed, and cached.

    Args:
        source: a run, a recording, an encoder or features, or the name, folder or file of one.
        benchmark: a benchmark, its name or a folder. A run or a recording has its own.
        mirror: average each feature with that of the mirrored image.
        device: where to encode. By default the best that is present.

    Example:
        >>> import fscil_lab as fl
        >>> tuple(fl.features_of("cifar100/motic").test.shape)  # images, rotations, width
        (10000, 2, 64)
    """
    model = open_model(source)
    split = None if benchmark is None else benchmark_for(model, benchmark)
    if isinstance(model, Features):
        if split in (None, model.benchmark) and model.mirror >= mirror:
            return model
        split, model = split or model.benchmark, model.source
    if split is None:
        if isinstance(model, Recording):
            return model.features(mirror)
        if not isinstance(model, Run):
            raise FscilError(
                "Only a run or a recording has a benchmark of its own. Pass one with this model: "
                "a name such as 'cifar100', a folder, or what fscil_lab.benchmark returns."
            )
        split = model.benchmark
    if isinstance(model, FeatureFile):
        if mirror:
            raise model.refusal()
        return model.features(split)
    split.images.digests(split.used_rows())  # names every broken image, in one error
    encoder = encoder_of(model, split)
    check_no_leak(encoder.history, split)
    return Features(encoder, split, mirror, device)


def named_features(
    models: Sources, benchmark: BenchmarkLike | None = None
) -> dict[str, tuple[Model, Features]]:
    """One model or several, each opened and with its features, under its given or its own name."""
    named: dict[str, tuple[Model, Features]] = {}
    for given, source in listed(models):
        model = open_model(source)
        features = features_of(model, benchmark, mirrors(model))
        name = given or features.encoder.history.name
        named[f"{name} ({len(named) + 1})" if name in named else name] = model, features
    if not named:
        raise FscilError("Give one or more models.")
    return named


def mirrors(model: Model) -> bool:
    """Whether its own result averages in the mirrored image."""
    return isinstance(model, Run | Recording) and model.settings["mirror"]


def shared_benchmark(several: Iterable[Features]) -> Benchmark:
    """For setting models side by side on the same images."""
    first, *rest = (features.benchmark for features in several)
    if any((other.classes, other.protocol) != (first.classes, first.protocol) for other in rest):
        raise FscilError("These models must share their classes and protocol. Pass one benchmark.")
    return first
