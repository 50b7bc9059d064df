"""Recordings: trained encoders that ship with the package, and their features of CIFAR-100.

`data/<data set>/<name>` has three files: `.json` (how it was made), `.safetensors` (the encoder)
and, for CIFAR-100, `.features.safetensors`, from which its scores are computed each time. None
holds an image. A run that only fills a row of a table has the `.json` alone, with its result. A
frozen pretrained encoder has no file of weights, as they are fetched by its name.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fscil_lab import storage
from fscil_lab.datasets import cifar100, registry
from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.protocol import by_class
from fscil_lab.encoders import Encoder, History
from fscil_lab.encoders.pretrained import Pretrained
from fscil_lab.encoders.stand_in import StandIn
from fscil_lab.errors import check_choice
from fscil_lab.features.features import Features
from fscil_lab.features.fixed_point import unpacked
from fscil_lab.images.source import AbsentImages, NeedsImages
from fscil_lab.paths import bundled

CKA = "cifar100/cka"
POOL = 20  # recorded training images of each new class, the standard shots first
PICTURES = "base_pictures.safetensors"  # the hashes that a data set's recordings share
STATISTICS = ("means", "joined_means", "covariance")
HOW_TO_GET = (
    "Pass --data DIR to the command, or fl.benchmark('cifar100') to evaluate: CIFAR-100 (170 MB) "
    "is downloaded if it is not there."
)


def _records() -> dict[str, Path]:
    return {f"{p.parent.name}/{p.stem}": p for p in sorted(bundled("data").glob("*/*.json"))}


def names() -> list[str]:
    """Of the recordings that have an encoder."""
    files = bundled("data").glob("*/*.safetensors")
    return sorted(_records().keys() & {f"{p.parent.name}/{p.name.split('.')[0]}" for p in files})


def is_sweep(name: str) -> bool:
    return name.partition("/")[2].startswith("lambda_moti")


def about(name: str) -> dict[str, Any]:
    """The record of any recording, with or without an encoder; empty for any other name."""
    path = None if is_sweep(name) or name == CKA else _records().get(name)
    return storage.read_json(path, "recording") if path else {}


class RecordedFeatures(Features):
    origin = "a recording"

    def __init__(self, source: "Recording", benchmark: Benchmark, mirror: bool) -> None:
        super().__init__(source.described, benchmark, mirror)
        self.source, stored, prefix = source, source.stored[0], "mirror." if mirror else "plain."
        own = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
        if not own:
            has = "no mirrored features." if mirror else "mirrored features alone: pass --mirror."
            raise NeedsImages(f"{source.name} has {has} The others need the images. {HOW_TO_GET}")
        self._put(stored["rows"].long().numpy(), unpacked(own))
        statistics = own.keys() & {*STATISTICS, "root_covariances"}
        self.base = self._base_classes({name: own[name].float() for name in statistics})


@dataclass(frozen=True, repr=False)
class Recording:
    """A trained encoder that ships with the package. `fscil_lab.recording` opens one."""

    name: str
    stem: Path

    @cached_property
    def about(self) -> dict[str, Any]:
        """Its config, hardware, code version, credit, loss curves and the command that made it."""
        return storage.read_json(self.stem.with_suffix(".json"), "recording")

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of its method, as plain data."""
        return self.about["settings"]

    @cached_property
    def encoder(self) -> Encoder:
        """The trained encoder."""
        encoder = Encoder.load(self.stem.with_suffix(".safetensors"))
        tensors, about = storage.read_tensors(self.stem.with_name(PICTURES), "recording")
        signatures = tensors["signatures"].numpy()
        encoder.history = replace(encoder.history, signatures=signatures, trained=about["trained"])
        return encoder

    @property
    def described(self) -> Encoder:
        """What labels its results."""
        return self.encoder

    @property
    def dataset(self) -> str:
        """The name of its data set."""
        return self.name.partition("/")[0]

    @property
    def has_features(self) -> bool:
        """Whether it can be scored without the images."""
        return self.stem.with_suffix(".features.safetensors").exists()

    @cached_property
    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the record in its file of features."""
        return storage.read_tensors(self.stem.with_suffix(".features.safetensors"), "recording")

    def benchmark(
        self, ways: int | None = None, shots: int | None = None, sessions: int | None = None
    ) -> Benchmark:
        """Its benchmark. With recorded features, that has the split but no pixels."""
        if not self.has_features:
            name = registry.NAMED + self.dataset
            return registry.benchmark(name, ways=ways, shots=shots, sessions=sessions)
        tensors, about = self.stored
        rows = np.arange(cifar100.TRAIN + cifar100.TEST)
        catalog = Catalog(
            self.dataset,
            cifar100.TITLE,
            about["classes"],
            AbsentImages(cifar100.row_ids(), HOW_TO_GET),
            tensors["labels"].long().numpy(),
            rows[: cifar100.TRAIN],
            rows[cifar100.TRAIN :],
            cifar100.PROTOCOLS,
            published=True,
        )
        whole = Benchmark.of(
            catalog, registry.choose_protocol(catalog, None, ways, shots, sessions)
        )
        if whole.protocol.shots > POOL:
            raise NeedsImages(f"A recording holds {POOL} images of each new class. {HOW_TO_GET}")
        return replace(whole, pool=recorded_pool(whole))

    def features(self, mirror: bool = False, **protocol: int | None) -> Features:
        """Its features of its `benchmark`, which takes the same `ways`, `shots` and `sessions`."""
        benchmark = self.benchmark(**protocol)
        if not self.has_features:
            return Features(self.encoder, benchmark, mirror)
        return RecordedFeatures(self, benchmark, mirror)

    def __repr__(self) -> str:
        history = self.described.history
        return f"Recording {self.name}: {history.name}, {history.scale}"


class FrozenRecording(Recording):
    """A pretrained encoder as its makers left it. Only its features ship."""

    @cached_property
    def encoder(self) -> Encoder:
        """It is downloaded, once."""
        return class_token(self.settings["backbone"])

    @cached_property
    def described(self) -> Encoder:
        """A stand-in for the encoder, so that a score needs no download."""
        frozen, refusal = self.about["frozen"], AbsentImages((), HOW_TO_GET).refusal()
        history = History(self.settings["backbone"], frozen["pretraining"], "frozen")
        shape, size = (1, frozen["width"]), self.settings["image_size"]
        return StandIn(refusal, frozen["backbone"], history, shape, size, tuple(frozen["cost"]))

    def benchmark(
        self, ways: int | None = None, shots: int | None = None, sessions: int | None = None
    ) -> Benchmark:
        """With only the base images that it has features of."""
        whole = super().benchmark(ways, shots, sessions)
        return fewer_base_images(whole, self.settings["train_images"])


def recording(name: str) -> Recording:
    """Open one of the trained encoders that ship with the package.

    Those of CIFAR-100 hold their features too, so they are scored with no download. The name alone
    will do wherever a model goes.

    Args:
        name: such as "cifar100/motic". The error for an unknown one lists them all.

    Example:
        >>> import fscil_lab as fl
        >>> fl.recording("cifar100/motic").about["settings"]["epochs"]
        200
    """
    check_choice("recording", name, names())
    kind = FrozenRecording if "frozen" in about(name) else Recording
    return kind(name, bundled("data", name))


def class_token(name: str) -> Pretrained:
    """A pretrained ViT without its mean patch, which would double the size of its recording."""
    encoder = Pretrained(name, token_blocks=())
    encoder.history = replace(encoder.history, scale="frozen")
    return encoder


def fewer_base_images(benchmark: Benchmark, images: int) -> Benchmark:
    """The shots and the test set stay whole, so scores may still stand beside published ones."""
    note = "; ".join(filter(None, [benchmark.note, f"only {images} images of each base class"]))
    return replace(benchmark, base=benchmark.subset(train=images).base, note=note)


def recorded_pool(benchmark: Benchmark) -> np.ndarray:
    pools = by_class(benchmark.pool, benchmark.labels, benchmark.protocol.classes)
    return np.concatenate([rows[:POOL] for rows in pools])
