"""Writing the files of a recording, as `recordings.py` reads them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import __version__, storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.file import contents
from fscil_lab.features.features import Features
from fscil_lab.features.fixed_point import packed
from fscil_lab.features.recordings import (
    PICTURES,
    STATISTICS,
    class_token,
    fewer_base_images,
    recorded_pool,
)

SMALL = 500_000  # parameters; a larger encoder is stored in float16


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
        benchmark = replace(benchmark, pool=recorded_pool(benchmark))
        tensors: dict[str, Tensor] = {}
        rows = np.concatenate([benchmark.pool, benchmark.test])
        for mirror in (False, True) if extras else (about["settings"]["mirror"],):
            features = Features(encoder, benchmark, mirror)
            parts = {name: getattr(features.base, name) for name in STATISTICS}
            parts |= packed(features[rows])
            if extras:
                covariances = [factor.mT @ factor for factor in features.base.root_factors()]
                parts["root_covariances"] = torch.stack(covariances).half()
            tensors |= {f"{'mirror' if mirror else 'plain'}.{k}": v for k, v in parts.items()}
        _write_features(stem, benchmark, rows, tensors)
    storage.write_safetensors(stem.with_suffix(".safetensors"), *contents(encoder, halved))
    write_about(stem, about)


def record_frozen(
    stem: Path, name: str, images: int, benchmark: Benchmark, about: Mapping[str, Any]
) -> None:
    """Write a pretrained encoder's features, with those of `images` of each base class."""
    encoder, benchmark = class_token(name), fewer_base_images(benchmark, images)
    benchmark = replace(benchmark, pool=recorded_pool(benchmark))
    rows = benchmark.used_rows()
    parts = packed(Features(encoder, benchmark)[rows])
    _write_features(stem, benchmark, rows, {f"plain.{k}": v for k, v in parts.items()})
    settings = {"backbone": name, "pretrained": True, "image_size": encoder.transform.size}
    settings |= {"train_images": images, "head": "lda", "mirror": False}
    frozen = {key: getattr(encoder, key) for key in ("backbone", "width", "cost")}
    frozen["pretraining"] = encoder.history.pretraining
    write_about(stem, {"settings": settings, "frozen": frozen, **about})


def _write_features(
    stem: Path, benchmark: Benchmark, rows: np.ndarray, tensors: dict[str, Tensor]
) -> None:
    tensors = tensors | {
        "labels": torch.from_numpy(benchmark.labels).to(torch.uint8),
        "rows": torch.from_numpy(rows).int(),
    }
    path = stem.with_suffix(".features.safetensors")
    storage.write_tensors(path, "recording", tensors, {"classes": benchmark.classes})


def write_about(stem: Path, about: Mapping[str, Any]) -> None:
    content = {**about, "recorded_by": __version__}
    # Indented, its loss curves would take a line for each value, and `data/` is nearly full.
    storage.write_json(stem.with_suffix(".json"), "recording", content, indent=None)
