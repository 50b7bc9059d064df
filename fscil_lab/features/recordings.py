"""Recordings: trained encoders that ship with the package, and their features of CIFAR-100.

`data/<data set>/<name>` has three files: `.json` (how it was made), `.safetensors` (the encoder)
and, for CIFAR-100, `.features.safetensors`, from which its scores are computed each time. None
holds an image. A run that only fills a row of a table has the `.json` alone, with its result.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import __version__, storage
from fscil_lab.datasets import cifar100, registry
from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.protocol import by_class
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.file import contents
from fscil_lab.errors import check_choice
from fscil_lab.features.features import Features
from fscil_lab.images.source import AbsentImages, NeedsImages
from fscil_lab.paths import bundled

POOL = 20  # recorded training images of each new class, the standard shots first
PICTURES = "base_pictures.safetensors"  # the hashes that a data set's recordings share
SMALL = 500_000  # parameters; a larger encoder is stored in float16
STATISTICS = ("means", "joined_means", "covariance")
HOW_TO_GET = (
    "Pass --data DIR to the command, or fl.benchmark('cifar100') to evaluate: CIFAR-100 (170 MB) "
    "is downloaded if it is not there."
)


def names() -> list[str]:
    folder = bundled("data")
    encoders = folder.glob("*/*.safetensors")
    return sorted(f"{p.parent.name}/{p.stem}" for p in encoders if p.with_suffix(".json").exists())


def about(name: str) -> dict[str, Any]:
    """The record of any recording, with or without an encoder; empty for any other name."""
    paths = {f"{p.parent.name}/{p.stem}": p for p in bundled("data").glob("*/*.json")}
    is_run = name in paths and not paths[name].stem.startswith(("lambda_moti", "cka"))
    return storage.read_json(paths[name], "recording") if is_run else {}


class RecordedFeatures(Features):
    origin = "a recording"

    def __init__(self, encoder: Encoder, benchmark: Benchmark, mirror: bool, stored: dict) -> None:
        super().__init__(encoder, benchmark, mirror)
        prefix = "mirror." if mirror else "plain."
        known = {
            k.removeprefix(prefix): v.float() for k, v in stored.items() if k.startswith(prefix)
        }
        if not known:
            raise NeedsImages(f"This recording has no mirrored features. {HOW_TO_GET}")
        self._put(
            stored["rows"].long().numpy(),
            known.pop("features") * known.pop("step") + known.pop("middle"),
        )
        self.base = self._base_classes(known)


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
    def dataset(self) -> str:
        """The name of the data set that it was trained on."""
        return self.encoder.history.dataset

    @property
    def has_features(self) -> bool:
        """Whether it can be scored without the images."""
        return self.stem.with_suffix(".features.safetensors").exists()

    @cached_property
    def _stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return storage.read_tensors(self.stem.with_suffix(".features.safetensors"), "recording")

    def benchmark(
        self, ways: int | None = None, shots: int | None = None, sessions: int | None = None
    ) -> Benchmark:
        """Its benchmark. With recorded features, that has the split but no pixels."""
        if not self.has_features:
            name = registry.NAMED + self.dataset
            return registry.benchmark(name, ways=ways, shots=shots, sessions=sessions)
        tensors, about = self._stored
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
        return replace(whole, pool=_recorded_pool(whole))

    def features(self, mirror: bool = False, **protocol: int | None) -> Features:
        """Its features of its `benchmark`, which takes the same `ways`, `shots` and `sessions`."""
        benchmark = self.benchmark(**protocol)
        if not self.has_features:
            return Features(self.encoder, benchmark, mirror)
        return RecordedFeatures(self.encoder, benchmark, mirror, self._stored[0])

    def __repr__(self) -> str:
        return f"Recording {self.name}: {self.encoder.history.name}, {self.encoder.history.scale}"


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
    return Recording(name, bundled("data", name))


def _recorded_pool(benchmark: Benchmark) -> np.ndarray:
    pools = by_class(benchmark.pool, benchmark.labels, benchmark.protocol.classes)
    return np.concatenate([rows[:POOL] for rows in pools])


def _fixed_point(features: Tensor) -> dict[str, Tensor]:
    """Whole numbers, evenly over each channel's range. float16 would move scores by 0.05.

    A wide feature averages its rounding away, so 8 bits a value do for it.
    """
    dtype = torch.int16 if features.shape[-1] <= 64 else torch.int8
    low, high = features.aminmax(dim=0)
    middle, step = (low + high) / 2, (high - low).clamp(min=1e-9) / (2 * torch.iinfo(dtype).max)
    return {
        "features": ((features - middle) / step).round().to(dtype),
        "middle": middle,
        "step": step,
    }


def record(
    stem: Path, encoder: Encoder, benchmark: Benchmark, about: Mapping[str, Any], extras: bool
) -> None:
    """Write a recording. `extras` adds mirrored features and per-class covariances."""
    encoder, halved = deepcopy(encoder), sum(p.numel() for p in encoder.parameters()) > SMALL
    seen, encoder.history = encoder.history, encoder.history.without_signatures()
    hashes = {"signatures": torch.tensor(seen.signatures)}
    storage.write_tensors(stem.with_name(PICTURES), "recording", hashes, {"trained": seen.trained})
    if halved:  # rounded first, so that the features are those of the stored weights
        encoder.network.half().float()
    if benchmark.name == "cifar100":
        rows = np.concatenate([_recorded_pool(benchmark), benchmark.test])
        tensors = {
            "labels": torch.from_numpy(benchmark.labels).to(torch.uint8),
            "rows": torch.from_numpy(rows).int(),
        }
        for mirror in (False, True) if extras or about["settings"]["mirror"] else (False,):
            features = Features(encoder, replace(benchmark, pool=_recorded_pool(benchmark)), mirror)
            parts = {name: getattr(features.base, name) for name in STATISTICS}
            parts |= _fixed_point(features[rows])
            if extras:
                covariances = [factor.mT @ factor for factor in features.base.root_factors()]
                parts["root_covariances"] = torch.stack(covariances).half()
            tensors |= {f"{'mirror' if mirror else 'plain'}.{k}": v for k, v in parts.items()}
        path = stem.with_suffix(".features.safetensors")
        storage.write_tensors(path, "recording", tensors, {"classes": benchmark.classes})
    storage.write_safetensors(stem.with_suffix(".safetensors"), *contents(encoder, halved))
    write_about(stem, about)


def write_about(stem: Path, about: Mapping[str, Any]) -> None:
    storage.write_json(
        stem.with_suffix(".json"), "recording", {**about, "recorded_by": __version__}
    )
