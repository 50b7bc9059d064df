"""FeCAM (Goswami et al., arXiv 2309.14062): a Mahalanobis distance with each class's covariance."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive, Weight
from fscil_lab.features.base_classes import BaseClasses, covariance_factor, signed_root
from fscil_lab.heads.head import Head


@dataclass
class Gaussian:
    """One class. Its shrunk covariance is cI + UᵀU, whose inverse is (I − LᵀL)/c by Woodbury's
    identity. L has a row for each of its images, so a wide feature needs no d × d matrix."""

    centre: Tensor
    """(M, 1, d): n(√w_c)."""
    scale: Tensor
    """(M, 1, d): the deviations that make a correlation matrix of it, over √c."""
    lift: Tensor
    """(M, rank, d): L."""

    def closeness(self, points: Tensor) -> Tensor:
        """−Σ_m δᵀR_c⁻¹δ of points n(√f(x)), (M, Q, d) -> (Q,)."""
        scaled = (points - self.centre).mul_(self.scale)
        return (scaled @ self.lift.mT).square_().sum((0, 2)) - scaled.square_().sum((0, 2))


class FeCAM(Head):
    """FeCAM (Goswami et al., arXiv 2309.14062): Mahalanobis distance by each class's covariance."""

    independent = True

    gamma_diagonal: Positive = 100.0
    """γ₁, the shrinkage of the variances. Its paper has 1 for many shots; both values were chosen
    on validation for five."""
    gamma_off_diagonal: Weight = 100.0
    """γ₂, the shrinkage of the covariances."""

    def gaussian(self, mean: Tensor, factor: Tensor) -> Gaussian:
        """Shrink Σ = FᵀF by Σ + γ₁V₁I + γ₂V₂(11ᵀ − I): mean (M, d), factor F (M, rank, d)."""
        width, factor = mean.shape[-1], factor.double()
        variances = factor.square().sum(1, keepdim=True)
        trace, total = variances.sum(2, keepdim=True), factor.sum(2).square().sum(1)[:, None, None]
        added = self.gamma_diagonal * (trace / width).clamp(min=1e-8)  # one shot has no variance
        off = (total - trace) / (width * (width - 1))
        # A negative mean, or a γ₂ far above γ₁, could leave the matrix without an inverse.
        added_off = torch.minimum(self.gamma_off_diagonal * off.clamp(min=0), 0.99 * added)
        c, rows = added - added_off, torch.cat([factor, added_off.sqrt().expand(-1, 1, width)], 1)
        root = torch.linalg.cholesky(rows @ rows.mT + c * torch.eye(rows.shape[1]))
        lift = torch.linalg.solve_triangular(root, rows, upper=False)
        centre = F.normalize(signed_root(mean), dim=-1)[:, None]
        return Gaussian(centre, ((variances + added) / c).sqrt().to(mean), lift.to(mean))

    def prepare(self, base: BaseClasses) -> list[Gaussian]:
        return list(map(self.gaussian, base.means, base.root_factors()))

    def scores(self, base: list[Gaussian], shots: Tensor, queries: Tensor) -> Tensor:
        new = [self.gaussian(own.mean(0), covariance_factor(signed_root(own))) for own in shots]
        points = F.normalize(signed_root(queries), dim=-1).transpose(0, 1)
        return torch.stack([each.closeness(points) for each in (*base, *new)], 1)
