"""InfoNCE's denominator over a long queue, a block of keys at a time."""

import torch
from torch import Tensor

from fscil_lab.methods.parts import EXCLUDED

CPU_BLOCK = 2048  # keys scored at a time, so that their logits stay in a CPU's cache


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
