"""TEEN (Wang et al., arXiv 2312.05229): move each new prototype towards similar base ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Fraction, Positive
from fscil_lab.features.base_classes import BaseClasses, joined
from fscil_lab.heads.head import Head


def likeness(new: Tensor, base: Tensor, sharpness: float = 16.0) -> Tensor:
    """u_b: for each new prototype (N, D), a softmax over the base ones (C, D) of their cosine."""
    return (sharpness * F.normalize(new, dim=1) @ F.normalize(base, dim=1).T).softmax(1)


class TEEN(Head):
    """TEEN (Wang et al., arXiv 2312.05229): new class means move towards similar base ones."""

    independent = keeps_means = True

    shift: Fraction = 0.1
    """a, how far a new mean moves. Its paper has 0.1 for CIFAR-100 and 0.5 elsewhere."""
    sharpness: Positive = 16.0
    """The scale of the cosines in the softmax that finds the similar base classes."""

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        old, new = joined(base.means), joined(shots.mean(1))
        similar = F.normalize(likeness(new, old, self.sharpness) @ old, dim=1)
        calibrated = F.normalize((1 - self.shift) * new + self.shift * similar, dim=1)
        return joined(queries) @ torch.cat([old, calibrated]).T
