"""An encoder's features of a benchmark. Everything that a widget moves lies after this."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.devices import pick_device
from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import extract, mirror_mean
from fscil_lab.paths import PathLike


class Features:
    """An encoder's features of a benchmark's images, each encoded once and cached on disk.

    `fscil_lab.features_of` returns one, and it goes wherever a model does. `features[rows]` is
    (*rows.shape, M, d) for rows of the benchmark, such as `benchmark.shots`; M is the rotations.
    """

    origin = "images"

    def __init__(
        self,
        encoder: Encoder,
        benchmark: Benchmark,
        mirror: bool = False,
        device: str | torch.device | None = None,
    ) -> None:
        self.encoder, self.benchmark, self.mirror, self.device = encoder, benchmark, mirror, device
        self.source: Any = encoder
        """What gave them: the encoder, a recording or a feature file."""
        count = len(benchmark.labels)
        # Pages that are never written cost no memory.
        self._values = torch.empty(count, encoder.copies, encoder.width)
        self._known = np.zeros(count, bool)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        split = self.benchmark
        for part in (split.shots.ravel(), split.test, split.pool, split.base, rows.ravel()):
            missing = rows[~self._known[rows]]
            if not len(missing):
                break
            if np.isin(missing, part).any():
                self._put(part, self._encode(part))
        return self._values.index_select(0, torch.from_numpy(rows.ravel())).unflatten(0, rows.shape)

    def _put(self, rows: np.ndarray, values: Tensor) -> None:
        self._values[rows] = values.float()
        self._known[rows] = True

    def _encode(self, rows: np.ndarray) -> Tensor:
        if self._known[rows].all():
            return self._values[rows]
        images, device = self.benchmark.images, pick_device(self.device)
        encode = partial(extract, self.encoder, images, rows, device, cached=True)
        return mirror_mean(encode, self.mirror)

    def _base_classes(self, known: Mapping[str, Tensor] | None = None) -> BaseClasses:
        rows, labels = self.benchmark.base, torch.from_numpy(self.benchmark.labels)
        return BaseClasses(lambda: self._encode(rows), labels[rows], known, self.benchmark.classes)

    @cached_property
    def base(self) -> BaseClasses:
        """The base classes' training features, and their statistics."""
        return self._base_classes()

    @cached_property
    def digests(self) -> np.ndarray | None:
        """Of each row's picture; None for features that did not come from images."""
        if self.origin != Features.origin:
            return None
        digests, rows = np.zeros(len(self._known), np.int64), self.benchmark.used_rows()
        digests[rows] = self.benchmark.images.digests(rows)
        return digests

    @property
    def test(self) -> Tensor:
        """(N, M, d) of the test images, sorted by class."""
        return self[self.benchmark.test]

    def save(self, path: PathLike) -> None:
        """Write a new .npz file of all the data set's images, as `FeatureFile` reads it."""
        path = Path(path).expanduser()
        if path.exists():
            raise FscilError(f"{path} exists already. Choose another name, or delete it.")
        sets = zip(("train", "test"), self.benchmark.source_rows, strict=True)
        arrays: dict[str, Any] = {name: self._encode(rows).numpy() for name, rows in sets}
        with storage.atomic(path) as file:
            np.savez(file, **arrays)
