"""MoTiC's two queue losses. Queries and keys have unit length; N = B·M."""

import torch
from torch import Tensor

from fscil_lab.methods.log_sum_exp import log_sum_exp


def self_supervised_contrast(
    queries: Tensor, keys: Tensor, queue: Tensor, filled: Tensor, temperature: float
) -> Tensor:
    """L_ssc, Eqs 8 and 11: InfoNCE, −ln[e^{q·k⁺/τ} / (e^{q·k⁺/τ} + Σ_{k∈Q} e^{q·k/τ})].

    queries (V, N, d); their own keys k⁺ (N, d); queue (L, d), of which `filled` (L,) count.
    """
    scaled = queries / temperature
    positive = (scaled * keys).sum(-1).flatten()  # q·k⁺/τ
    negatives = log_sum_exp(scaled.flatten(0, 1), queue, filled)  # ln Σ_{k∈Q} e^{q·k/τ}
    return (torch.logaddexp(positive, negatives) - positive).mean()


def momentum_tightness(
    queries: Tensor, labels: Tensor, class_sums: Tensor, class_counts: Tensor, per_query: bool
) -> Tensor:
    """L_MoTi, Eqs 9 and 12: minus the mean of q·k over the keys F_i of *other* classes.

    Σ_{k∈F_i} q_i·k = q_i·(S − S_{y_i}), so the sum S_y of each class's keys is all that it needs.
    queries (V, N, d); labels (N,); class_sums (classes, d); class_counts (classes,).
    The paper averages `per_query` first; the released code averages over all pairs at once.
    """
    similarity = (queries * (class_sums.sum(0) - class_sums[labels])).sum(-1).mean(0)
    pairs = class_counts.sum() - class_counts[labels]
    if per_query:
        return -(similarity / pairs.clamp(min=1)).mean()  # an empty F_i adds 0
    return -similarity.sum() / pairs.sum().clamp(min=1)
