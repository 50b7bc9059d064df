"""Layers and losses that several methods share."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import AfterValidator
from torch import Tensor, nn

EXCLUDED = -1e4  # a logit whose exponential is exactly 0, and which gives no NaN as −inf can


def _even_steps(rotations: int) -> int:
    if rotations not in (1, 2, 4):
        raise ValueError("must be 1, 2 or 4")
    return rotations


Rotations = Annotated[int, AfterValidator(_even_steps)]


class CosineClassifier(nn.Module):
    """MoTiC Eq. 1: features (..., d) -> logits s·cos(f, w_c), (..., classes). No bias."""

    def __init__(self, width: int, classes: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Linear(width, classes, bias=False).weight
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features, dim=-1) @ F.normalize(self.weight, dim=-1).T


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over all views: logits (V, N, classes), labels (N,)."""
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)))


def virtual_labels(labels: Tensor, rotations: int) -> Tensor:
    """MoTiC Eq. 10: (B,) -> (B·M,), where row i·M + m has the label y_i·M + m."""
    return (labels[:, None] * rotations + torch.arange(rotations, device=labels.device)).flatten()


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def frozen(module: nn.Module) -> nn.Module:
    return module.requires_grad_(False)


def widen(layer: nn.Module, outputs: int) -> None:
    """Give a classifier more outputs, drawn as a new linear layer's are."""
    fresh = nn.Linear(layer.get_parameter("weight").shape[1], outputs)
    for name, old in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(torch.cat([old, fresh.get_parameter(name)]).detach()))
