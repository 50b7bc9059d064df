"""Scoring a run, a recording or any encoder on a benchmark."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fscil_lab.data.benchmark import Benchmark
from fscil_lab.encoders import Encoder, pretrained
from fscil_lab.encoders.backbones import WeightsUnavailable
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.evaluation.leaks import check_no_leak
from fscil_lab.evaluation.result import Result
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.features import recordings
from fscil_lab.features.features import Features
from fscil_lab.features.recordings import Recording
from fscil_lab.heads import as_head
from fscil_lab.heads.head import Head
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.paths import PathLike
from fscil_lab.runs.run import Run
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer

Model = Run | Recording | Encoder
Source = Model | Features | PathLike
Sources = Source | Sequence[Source] | Mapping[str, Source]
"""One model or several; a mapping names them."""
HeadLike = Head | type[Head] | str | None


def open_model(source: Model | PathLike) -> Model:
    """A recording or a pretrained model by name, a run by folder, or an encoder by file."""
    if isinstance(source, Model):
        return source
    path, recorded = Path(source).expanduser(), recordings.names()
    if source in (*recorded, *pretrained.ALIASES) and path.exists():
        raise FscilError(
            f"{source!r} names both an encoder and a path here. Write ./{source} for the path, or "
            "run this from another folder."
        )
    if source in recorded:
        return recordings.recording(str(source))
    if path.is_dir():
        return Run(path)
    if path.exists() or path.suffix == ".safetensors":
        return Encoder.load(path)
    if not pretrained.is_known(str(source)):
        others = [*recorded, *pretrained.ALIASES, "a timm model's name", "a run folder", "a file"]
        check_choice("encoder", str(source), others)
    try:
        return pretrained.Pretrained(str(source))
    except WeightsUnavailable as error:
        raise FscilError(f"{error} These encoders work offline: {listing(recorded)}.") from None


def encoder_of(source: Model | PathLike) -> Encoder:
    model = open_model(source)
    return model if isinstance(model, Encoder) else model.encoder


def features_of(
    source: Source,
    benchmark: Benchmark | None = None,
    mirror: bool = False,
    device: str | None = None,
) -> Features:
    """Features on `benchmark`, or else on a run's own split, or else as recorded."""
    if isinstance(source, Features):
        if benchmark is None and source.mirror >= mirror:
            return source
        return features_of(source.encoder, benchmark or source.benchmark, mirror, device)
    model = open_model(source)
    if benchmark is None:
        if isinstance(model, Recording):
            return model.features(mirror)
        if isinstance(model, Encoder):
            raise FscilError("An encoder has no benchmark of its own, so pass one with it.")
        benchmark = model.benchmark
    encoder = encoder_of(model)
    benchmark.images.digests(benchmark.used_rows())  # names every broken image, in one error
    check_no_leak(encoder.history, benchmark)
    return Features(encoder, benchmark, mirror, device)


def named_features(
    models: Sources, benchmark: Benchmark | None = None
) -> dict[str, tuple[Source, Features]]:
    """One model or several, each opened and with its features, under its given or its own name."""
    if isinstance(models, Mapping):
        pairs: list = list(models.items())
    else:
        pairs = [("", m) for m in (models if isinstance(models, list | tuple) else [models])]
    if not pairs:
        raise FscilError("Give one or more models.")
    named: dict[str, tuple[Source, Features]] = {}
    for given, model in pairs:
        source = model if isinstance(model, Features) else open_model(model)
        features = features_of(source, benchmark)
        name = given or features.encoder.history.name
        named[f"{name} ({len(named) + 1})" if name in named else name] = source, features
    return named


def learner_for(source: Source, features: Features, head: HeadLike) -> Learner:
    """The named head; or else the run's own way of learning; or else class means."""
    if head is None and isinstance(source, Run) and source.about["own_head"]:
        trained = tuple(source.encoder.history.classes)
        if features.benchmark.classes[: features.benchmark.protocol.base] != trained:
            raise FscilError(
                f"{source.about['title']}'s own head was trained for other base classes. "
                "Choose a head, such as ncm."
            )
        runtime = Runtime.pick(features.device)
        if source.about["precision"] == "float32":  # so that its stored result comes out again
            runtime = Runtime.pick(features.device, "float32")
        trainer = Trainer(runtime, source.about["seed"])
        return source.method.learner(source.network(), features, trainer)
    own = source.settings["head"] if isinstance(source, Run) else "ncm"
    return FrozenLearner(features, as_head(head or own))


def evaluate(
    source: Source,
    benchmark: Benchmark | None = None,
    *,
    head: HeadLike = None,
    draws: int = 0,
    mirror: bool = False,
    device: str | None = None,
) -> Result:
    """Go through the sessions.

    Args:
        source: a run or its folder, a recording or its name, an encoder or its file, or features.
        benchmark: needed for an encoder. A run or a recording has its own.
        head: by default class means; for a run, the head and mirroring of its stored result.
        draws: how often to redraw the shots, for a mean and an interval.
        mirror: average each feature with that of the mirrored image.
    """
    head = None if head is None else as_head(head)
    source = source if isinstance(source, Features) else open_model(source)
    if head is None and isinstance(source, Run):
        mirror = mirror or source.settings["mirror"]
    features = features_of(source, benchmark, mirror, device)
    return run_sessions(learner_for(source, features, head), features, draws)
