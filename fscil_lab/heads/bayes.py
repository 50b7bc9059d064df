"""Our head: MoTiC's Eqs 5-7, carried through to a classifier.

A class is a Gaussian N(m_c, Σ), and a new class's mean has the prior N(m′, Σ_prior). Both
covariances come from the base classes. A base class's mean is as good as known; a new one's is
Eq. 6's posterior, and Eq. 7's variance widens its Gaussian.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fscil_lab.config import Fraction, Positive
from fscil_lab.features.base_classes import BaseClasses, Coordinates
from fscil_lab.heads.head import Head
from fscil_lab.heads.teen import likeness


@dataclass
class Space(Coordinates):
    """Coordinates in which σ² = 1 and the prior is diagonal, so Eqs 6-7 hold axis by axis."""

    prior_variance: Tensor
    """(D,): ρ² along each axis."""
    base_means: Tensor
    """(C, D), in these coordinates."""


def log_density(points: Tensor, means: Tensor, variance: Tensor) -> Tensor:
    """ln N(point; mean, diag(variance)) up to a constant: (Q, D), (C, D), (D,) -> (Q, C)."""
    of_class = -(means.square() @ (1 / variance) + variance.log().sum()) / 2
    of_point = -points.square() @ (1 / variance) / 2
    return torch.addmm(of_class, points, (means / variance).T).add_(of_point[:, None])


class Bayes(Head):
    """Our head: Gaussian classes, with a covariance and a prior from the base classes.

    A new class's mean is the posterior of MoTiC's Eq. 6, and its Gaussian is widened by Eq. 7's
    variance. The defaults were chosen on the validation protocol.

    Example:
        >>> import fscil_lab as fl
        >>> fl.evaluate("cifar100/motic", head=fl.Bayes(favour_new=4)).setup.head
        'bayes (favour_new=4.0)'
    """

    independent = keeps_means = True

    favour_new: float = 2.0
    """Added to a new class's log-probability. More trades base accuracy for new; for ResNet-20, 4
    is the balanced setting."""
    shrinkage: Positive = 0.3
    """Added to every eigenvalue of Σ, as a share of their mean."""
    prior_floor: Positive = 0.5
    """The same for Σ_prior: a few dozen base classes span too few directions."""
    similar: Fraction = 0.5
    """How far m′ moves from the centre of all base classes to those that resemble the shots."""

    def prepare(self, base: BaseClasses) -> Space:
        means, centre = base.joined_means.double(), base.joined_means.mean(0)
        variances, directions = torch.linalg.eigh(base.covariance.double())
        whitening = directions / (variances + self.shrinkage * variances.mean() + 1e-9).sqrt()
        between, rotation = torch.linalg.eigh(((means - centre) @ whitening).T.cov())
        axes = (whitening @ rotation).to(centre)
        prior_variance = (between + self.prior_floor * between.mean() + 1e-9).to(centre)
        return Space(centre, axes, prior_variance, (base.joined_means - centre) @ axes)

    def scores(self, base: Space, shots: Tensor, queries: Tensor) -> Tensor:
        points, count = base.of(queries), shots.shape[1]
        mle = base.of(shots).mean(1)  # Eq. 5
        prior_mean = self.similar * likeness(mle, base.base_means) @ base.base_means
        variance = 1 / (count + 1 / base.prior_variance)  # Eq. 7
        mean = (count * mle + prior_mean / base.prior_variance) * variance  # Eq. 6
        old = log_density(points, base.base_means, torch.ones_like(variance))
        return torch.cat([old, log_density(points, mean, 1 + variance) + self.favour_new], 1)
