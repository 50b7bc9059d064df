"""An encoder's features of a benchmark. Everything that a widget moves lies after this."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from fscil_lab.data.benchmark import Benchmark
from fscil_lab.devices import pick_device
from fscil_lab.encoders import Encoder
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import cached_extract, mirror_mean


class Features:
    """`features[rows]` is (*rows.shape, M, d). Each side of the split is encoded on first use."""

    origin = "images"

    def __init__(
        self,
        encoder: Encoder,
        benchmark: Benchmark,
        mirror: bool = False,
        device: str | torch.device | None = None,
    ) -> None:
        self.encoder, self.benchmark, self.mirror, self.device = encoder, benchmark, mirror, device
        count = len(benchmark.labels)
        # Pages that are never written cost no memory.
        self._values = torch.empty(count, encoder.rotations, encoder.width)
        self._known = np.zeros(count, bool)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        split = self.benchmark
        for side in (split.shots.ravel(), split.test, split.pool, split.base, rows.ravel()):
            missing = rows[~self._known[rows]]
            if not len(missing):
                break
            if np.isin(missing, side).any():
                self._put(side, self._encode(side))
        return self._values.index_select(0, torch.from_numpy(rows.ravel())).unflatten(0, rows.shape)

    def _put(self, rows: np.ndarray, values: Tensor) -> None:
        self._values[rows] = values.float()
        self._known[rows] = True

    def _encode(self, rows: np.ndarray) -> Tensor:
        images, device = self.benchmark.images, pick_device(self.device)
        return mirror_mean(partial(cached_extract, self.encoder, images, rows, device), self.mirror)

    @cached_property
    def base(self) -> BaseClasses:
        rows = self.benchmark.base
        return BaseClasses(
            lambda: self._encode(rows), torch.from_numpy(self.benchmark.labels[rows])
        )

    @property
    def test(self) -> Tensor:
        return self[self.benchmark.test]
