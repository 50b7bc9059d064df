"""How close classes lie in feature space."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.features.features import Features


def unit_features(features: Features, rows: np.ndarray) -> Tensor:
    """(N, d) of the unrotated images, of unit length."""
    return F.normalize(features[rows][:, 0], dim=1)


def pair_cosines(features: Features) -> tuple[float, float]:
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
