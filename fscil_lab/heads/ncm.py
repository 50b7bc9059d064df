"""Nearest class mean: both papers' classifier (MoTiC Eqs 2-4 and 14, SSFE-Net Eqs 4-5)."""

import torch
from torch import Tensor

from fscil_lab.features.base_classes import BaseClasses, joined
from fscil_lab.heads.head import Head


def fused_cosine(queries: Tensor, prototypes: Tensor) -> Tensor:
    """Eq. 14, divided by M: queries (Q, M, d), prototypes (C, M, d) -> (Q, C).

    Rotation m of a query meets only the prototypes of rotation m.
    """
    return joined(queries) @ joined(prototypes).T


def prototypes(base: BaseClasses, shots: Tensor) -> Tensor:
    """Eqs 2-3: (C, M, d), the base classes' means and then those of the shots (N, K, M, d)."""
    return torch.cat([base.means, shots.mean(1)])


class NCM(Head):
    """Nearest class mean: a class is the mean of its features, and the highest cosine wins.

    Example:
        >>> import fscil_lab as fl
        >>> round(fl.evaluate("cifar100/motic", head=fl.NCM()).last)
        54
    """

    independent = keeps_means = True

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        return fused_cosine(queries, prototypes(base, shots))
