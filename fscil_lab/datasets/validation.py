"""The validation protocol: a benchmark inside a benchmark's base training images.

The last third of the base classes play the new ones, and a fifth of each class's images are the
queries. No test image and no real new class takes part, so settings may be chosen on it. Its
encoder must be trained on it: a finished encoder has seen the classes that play new.
"""

from dataclasses import replace

import numpy as np

from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import split_groups
from fscil_lab.errors import FscilError


def validation_benchmark(benchmark: Benchmark) -> Benchmark:
    real, rows, labels = benchmark.protocol, benchmark.base, benchmark.labels
    if real.base < 3:
        raise FscilError(f"Validation needs 3 or more base classes, and there are {real.base}.")
    groups = benchmark.groups
    if groups is None:  # published sets hold a few repeated pictures
        groups = np.zeros(len(labels), np.int64)
        groups[rows] = benchmark.images.digests(rows)
    train, queries = split_groups(rows, labels, groups, 0, lambda count: max(1, count // 5))

    ways = min(real.ways, real.base // 3)
    sessions = real.base // 3 // ways
    base = real.base - sessions * ways
    shots = int(np.bincount(labels[train], minlength=real.base)[base:].min().clip(1, real.shots))
    catalog = Catalog(
        benchmark.name,
        f"{benchmark.title} validation",
        benchmark.classes[: real.base],
        benchmark.images,
        labels,
        train,
        queries,
        note="base training images only",
        groups=benchmark.groups,
    )
    made = Benchmark.of(catalog, Protocol(base, ways, shots, sessions))
    return replace(
        made, source=benchmark.source, source_rows=benchmark.source_rows, is_validation=True
    )
