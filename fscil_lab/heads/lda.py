"""Shrinkage linear discriminant analysis, with cosines in place of distances.

Whitening shrinks the directions in which images of one class differ, such as light and pose. What
is left tells classes apart. A mean of few images is also blurred by their noise, which lowers all
its cosines. The head works out that noise from the base classes, and sets its own balance by it: it
replaces that share of a new mean with similar base means, and raises its cosines.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive
from fscil_lab.features.base_classes import BaseClasses, Coordinates
from fscil_lab.heads.head import Head
from fscil_lab.heads.teen import likeness

# Chosen by rehearsals in which base classes play the new ones; docs/results.md has them.
CENTRING = 0.5  # with 1, an encoder trained by cross-entropy alone ends below class means
MADE_UP = 0.8  # of a base mean's loss of cosine
MADE_UP_IF_NEW = 0.3  # less, as its move towards base means raises its cosines too


@dataclass
class Whitened(Coordinates):
    """Coordinates in which the classes' shrunk covariance is I."""

    means: Tensor
    """(C, D), in these coordinates."""
    counts: Tensor
    noise: float
    """The mean squared distance of an image from its class's mean."""
    centring: float = CENTRING
    """How far the origin lies from 0 towards the mean of the classes."""

    def fully_centred(self) -> "Whitened":
        """With that mean as the origin, unless there is but one class."""
        if len(self.means) == 1:
            return self
        means = self.means - self.means.mean(0)
        return replace(self, centre=self.centre / self.centring, means=means, centring=1)

    def noise_share(self, counts: Tensor | int) -> Tensor:
        """How much of the squared length of a mean of K = `counts` images is noise/K."""
        lengths = self.means.square().sum(1)
        signal = (lengths - self.noise / self.counts).mean().clamp(min=lengths.mean() / 4 + 1e-9)
        return (self.noise / counts) / (signal + self.noise / counts)

    def boost(self, counts: Tensor | int, made_up: float = MADE_UP) -> Tensor:
        """Noise lowers a mean's cosines by √(1 − share). This makes up for a part of that."""
        least = self.noise_share(self.counts.max())
        return ((1 - least) / (1 - self.noise_share(counts))) ** (made_up / 2)


class LDA(Head):
    """Cosines to the class means, after whitening by the pooled within-class covariance.

    Example:
        >>> import fscil_lab as fl
        >>> fl.evaluate("cifar100/motic", head=fl.LDA()).setup.head
        'lda'
    """

    independent = keeps_means = True

    shrinkage: Positive = 0.6
    """Added to every eigenvalue of the covariance, as a multiple of their mean. With few images
    for the feature's width, up to five times as much is added."""

    def prepare(self, base: BaseClasses) -> Whitened:
        means, covariance = base.joined_means, base.covariance
        width, spare = len(covariance), int((base.counts - 1).sum())
        share = self.shrinkage * (1 + 4 * (width / (width + spare)) ** 2)
        # With one image a class there is no covariance, and any multiple of I gives the same.
        floor, identity = max(share * float(covariance.diagonal().mean()), 1e-9), torch.eye(width)
        root = torch.linalg.cholesky(covariance + floor * identity)
        axes = torch.linalg.solve_triangular(root, identity, upper=False).T
        centre = CENTRING * means.mean(0)
        noise = max(0, width - floor * float(axes.square().sum()))  # the trace of Σ, whitened
        return Whitened(centre, axes, (means - centre) @ axes, base.counts, noise)

    def scores(self, base: Whitened, shots: Tensor, queries: Tensor) -> Tensor:
        count, own = shots.shape[1], base.of(shots).mean(1)
        moved = own.lerp(likeness(own, base.means) @ base.means, base.noise_share(count))
        old = F.normalize(base.means, dim=1) * base.boost(base.counts)[:, None]
        new = F.normalize(moved, dim=1) * base.boost(count, MADE_UP_IF_NEW)
        return F.normalize(base.of(queries), dim=1) @ torch.cat([old, new]).T
