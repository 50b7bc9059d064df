"""Where classes lie in feature space, and which are taken for which."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.data.benchmark import Benchmark
from fscil_lab.evaluation.result import Result
from fscil_lab.features.features import Features
from fscil_lab.runs.evaluate import Sources, named_features
from fscil_lab.tables import Table


def class_test_rows(benchmark: Benchmark, label: int) -> np.ndarray:
    return benchmark.test[benchmark.labels[benchmark.test] == label]


def unit_features(features: Features, rows: np.ndarray) -> Tensor:
    """(N, d) of the unrotated images, of unit length."""
    return F.normalize(features[rows][:, 0], dim=1)


def _pair_cosines(features: Features) -> tuple[float, float]:
    """Mean cosine over all pairs of base test images: (of different classes, of the same class).

    As in L_MoTi, the sum over pairs of two classes is the dot product of their sums.
    """
    benchmark = features.benchmark
    rows = benchmark.test_rows(0)
    unit, labels = unit_features(features, rows).double(), torch.from_numpy(benchmark.labels[rows])
    sums = unit.new_zeros(benchmark.protocol.base, unit.shape[1]).index_add(0, labels, unit)
    same, same_pairs, count = sums.square().sum(), labels.bincount().square().sum(), len(rows)
    between = (sums.sum(0).square().sum() - same) / (count**2 - same_pairs)
    return float(between), float((same - count) / (same_pairs - count))


def between_class_cosine(features: Features) -> float:
    """What L_MoTi raises."""
    return _pair_cosines(features)[0]


def geometry_table(models: Sources, benchmark: Benchmark | None = None) -> Table:
    opened = {name: features for name, (_, features) in named_features(models, benchmark).items()}
    rows = [(name, *_pair_cosines(features)) for name, features in opened.items()]
    data = next(iter(opened.values())).benchmark.title
    return Table(rows, columns=["model", "between classes", "within a class"]).captioned(
        f"Measured here: mean cosine over pairs of base-class test images of {data}."
    )


def nearest_base_classes(features: Features, name: str, count: int = 3) -> list[str]:
    """The base classes whose prototypes are nearest to the mean of a class's test images."""
    benchmark = features.benchmark
    label = benchmark.label(name)
    centre = features[class_test_rows(benchmark, label)][:, 0].mean(0, keepdim=True)
    order = F.cosine_similarity(centre, features.base.means[:, 0]).argsort(descending=True)
    return [benchmark.classes[other] for other in order.tolist() if other != label][:count]


def confusions(result: Result, count: int = 10, session: int | None = None) -> Table:
    """The commonest mistakes of a session, by default the last."""
    counts = result.confusion(session)
    shares = 100 * counts / counts.sum(1, keepdims=True)
    np.fill_diagonal(shares, 0)
    worst = np.argsort(-shares, axis=None, kind="stable")[:count]

    def described(label: int) -> str:
        return f"{result.classes[label]} ({'base' if label < result.protocol.base else 'new'})"

    pairs = zip(*np.unravel_index(worst, shares.shape), strict=True)
    rows = [(described(a), described(b), shares[a, b]) for a, b in pairs if shares[a, b]]
    return Table(rows, columns=["true class", "taken for", "% of its images"]).captioned(
        result.caption
    )
