"""Shrinkage linear discriminant analysis, with cosines in place of distances.

Whitening shrinks the directions in which images of one class differ, such as light and pose. What
is left tells classes apart. A mean of few images is also blurred by their noise, which lowers all
its cosines; the head works out by how much, and makes up for it.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive
from fscil_lab.features.base_classes import BaseClasses, Coordinates
from fscil_lab.heads.head import Head

MADE_UP = 0.8  # of that loss; on validation, making up for all of it cost the base classes more


@dataclass
class Whitened(Coordinates):
    """Coordinates round the mean of the classes, in which their shrunk covariance is I."""

    means: Tensor
    """(C, D), in these coordinates."""
    counts: Tensor
    noise: float
    """The mean squared distance of an image from its class's mean."""

    def boost(self, counts: Tensor) -> Tensor:
        """What makes up for the noise in means of `counts` images.

        Noise lengthens a mean from √signal to √(signal + noise/K), and its cosines fall as much.
        """
        lengths = self.means.square().sum(1)
        signal = (lengths - self.noise / self.counts).mean().clamp(min=lengths.mean() / 4 + 1e-9)
        most = self.counts.max()
        return ((signal + self.noise / counts) / (signal + self.noise / most)) ** (MADE_UP / 2)


class LDA(Head):
    """Cosines to the class means, after whitening by the pooled within-class covariance.

    Example:
        >>> import fscil_lab as fl
        >>> fl.evaluate("cifar100/motic", head=fl.LDA()).setup.head
        'lda'
    """

    independent = keeps_means = True

    shrinkage: Positive = 0.3
    """Added to every eigenvalue of the covariance, as a multiple of their mean. With few images
    for the feature's width, up to ten times as much is added."""

    def prepare(self, base: BaseClasses) -> Whitened:
        means, covariance = base.joined_means, base.covariance
        width, spare = len(covariance), int((base.counts - 1).sum())
        share = self.shrinkage * (1 + 9 * width / (width + spare))
        # With one image a class there is no covariance, and any multiple of I gives the same.
        floor, identity = max(share * float(covariance.diagonal().mean()), 1e-9), torch.eye(width)
        root = torch.linalg.cholesky(covariance + floor * identity)
        axes = torch.linalg.solve_triangular(root, identity, upper=False).T
        centre = means.mean(0) * (len(means) > 1)
        noise = max(0, width - floor * float(axes.square().sum()))  # the trace of Σ, whitened
        return Whitened(centre, axes, (means - centre) @ axes, base.counts, noise)

    def scores(self, base: Whitened, shots: Tensor, queries: Tensor) -> Tensor:
        means = torch.cat([base.means, base.of(shots).mean(1)])
        counts = torch.cat([base.counts, torch.full((len(shots),), shots.shape[1])])
        directions = F.normalize(means, dim=1) * base.boost(counts)[:, None]
        return F.normalize(base.of(queries), dim=1) @ directions.T
