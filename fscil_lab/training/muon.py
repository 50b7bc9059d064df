"""Muon (Jordan et al., 2024) for convolutions: momentum, made nearly orthogonal."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # tuned by Muon's authors to converge in few steps
ITERATIONS = 4


def orthogonalise(matrices: Tensor) -> Tensor:
    """(K, rows, columns): keep the singular vectors, and drive the singular values near 1."""
    a, b, c = NEWTON_SCHULZ
    x = F.normalize(matrices, dim=(1, 2), eps=1e-7)  # type: ignore[arg-type]
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """For weights that BatchNorm follows: their scale is free, so it is held fixed, not decayed."""

    def __init__(self, weights: Iterable[Tensor], lr: Tensor, momentum: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            by_shape.setdefault(weight.shape, []).append(weight)
        groups = [{"params": same} for same in by_shape.values()]
        super().__init__(groups, {"lr": lr, "momentum": momentum})
        for group in self.param_groups:
            stacked = torch.stack(group["params"]).detach()
            self.state[group["params"][0]]["momentum"] = torch.zeros_like(stacked).flatten(2)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, momentum = group["params"], group["momentum"]
            if all(weight.grad is None for weight in weights):
                continue
            gradients = torch.stack(
                [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
            ).flatten(2)
            velocity = self.state[weights[0]]["momentum"].mul_(momentum).add_(gradients)
            direction = orthogonalise(gradients + momentum * velocity)
            current = torch.stack(weights).flatten(2)
            current *= len(weights[0]) ** 0.5 / current.norm(dim=(1, 2), keepdim=True).clamp(1e-12)
            for weight, new in zip(weights, current - group["lr"] * direction, strict=True):
                weight.copy_(new.view(weight.shape))
