"""MoTiC's two queue losses. Queries and keys have unit length; N = B·M."""

import torch
from torch import Tensor

from fscil_lab.methods.parts import EXCLUDED

CPU_BLOCK = 2048  # keys scored at a time, so that their logits stay in a CPU's cache


def self_supervised_contrast(
    queries: Tensor, keys: Tensor, negatives: Tensor, filled: Tensor, temperature: float
) -> Tensor:
    """L_ssc, Eqs 8 and 11: InfoNCE of each query against its own key and the queue.

    queries (V, N, d); keys (N, d); negatives (L, d), of which `filled` (L,) count.
    """
    scaled = queries / temperature
    positive = (scaled * keys).sum(-1).flatten()
    negative = log_sum_exp(scaled.flatten(0, 1), negatives, filled)
    return (torch.logaddexp(positive, negative) - positive).mean()


def log_sum_exp(queries: Tensor, keys: Tensor, filled: Tensor) -> Tensor:
    """ln Σ_k exp(q·k) over the filled keys: queries (N, d), keys (L, d) -> (N,).

    Its gradient is the softmax-weighted mean of the keys. Taking that mean straight away spares
    autograd from storing and rereading the N × L logits, 134 MB at the paper's size.
    """
    with torch.no_grad():
        bias = torch.where(filled, 0.0, EXCLUDED).to(queries.dtype)
        block = CPU_BLOCK if queries.device.type == "cpu" else len(keys)
        logs, means = [], []
        for some_keys, some_bias in zip(keys.split(block), bias.split(block), strict=True):
            logits = torch.addmm(some_bias, queries, some_keys.T)
            peak = logits.amax(1, keepdim=True)  # at τ = 0.01, exp(100) would overflow
            # Terms below e^−60 of the peak are lost to rounding, and slow to compute with.
            weights = logits.sub_(peak).clamp_(min=-60).exp_()
            total = weights.sum(1, keepdim=True)
            logs.append(peak + total.log())
            means.append(weights @ some_keys / total)
        by_block = torch.stack(logs)
        value = by_block.logsumexp(0)[:, 0]
        gradient = (by_block.softmax(0) * torch.stack(means)).sum(0)
    return value + ((queries - queries.detach()) * gradient).sum(1)  # adds 0, with that gradient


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
