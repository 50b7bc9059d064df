"""FeCAM (Goswami et al., arXiv 2309.14062): a Mahalanobis distance with each class's covariance."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive, Weight
from fscil_lab.features.base_classes import BaseClasses, covariance, signed_root
from fscil_lab.heads.head import Head


@dataclass
class Gaussians:
    centres: Tensor
    """(C, M, d): n(√w_c)."""
    whitening: Tensor
    """(C, M, d, d): W with WᵀW = R_c⁻¹."""

    def closeness(self, queries: Tensor) -> list[Tensor]:
        """For each class, −Σ_m δᵀR_c⁻¹δ of queries (Q, M, d)."""
        points = F.normalize(signed_root(queries), dim=-1).transpose(0, 1)
        return [
            -((points - centre[:, None]) @ whitening.mT).square_().sum((0, 2))
            for centre, whitening in zip(self.centres, self.whitening, strict=True)
        ]


class FeCAM(Head):
    """FeCAM (Goswami et al., arXiv 2309.14062): Mahalanobis distance by each class's covariance."""

    independent = True

    gamma_diagonal: Positive = 100.0
    """γ₁, the shrinkage of the variances. Its paper has 1 for many shots; both values were chosen
    on validation for five."""
    gamma_off_diagonal: Weight = 100.0
    """γ₂, the shrinkage of the covariances."""

    def gaussians(self, means: Tensor, covariances: Tensor) -> Gaussians:
        """Shrink by Σ + γ₁V₁I + γ₂V₂(11ᵀ − I), and rescale to a correlation matrix R_c."""
        width = covariances.shape[-1]
        identity = torch.eye(width, dtype=covariances.dtype)
        trace = (covariances * identity).sum((-2, -1), keepdim=True)
        diagonal = (trace / width).clamp(min=1e-8)  # one shot has no variance at all
        off = (covariances.sum((-2, -1), keepdim=True) - trace) / (width * (width - 1))
        # A negative mean, or a γ₂ far above γ₁, could leave the matrix without an inverse.
        added = self.gamma_diagonal * diagonal
        added_off = torch.minimum(self.gamma_off_diagonal * off.clamp(min=0), 0.99 * added)
        shrunk = covariances + added * identity + added_off * (1 - identity)
        deviations = shrunk.diagonal(dim1=-2, dim2=-1).sqrt()
        root = torch.linalg.cholesky(shrunk / deviations[..., None] / deviations[..., None, :])
        whitening = torch.linalg.solve_triangular(root, identity, upper=False)
        return Gaussians(F.normalize(signed_root(means), dim=-1), whitening)

    def prepare(self, base: BaseClasses) -> Gaussians:
        return self.gaussians(base.means, base.root_covariances)

    def scores(self, base: Gaussians, shots: Tensor, queries: Tensor) -> Tensor:
        new = self.gaussians(shots.mean(1), covariance(signed_root(shots)))
        return torch.stack(base.closeness(queries) + new.closeness(queries), 1)
