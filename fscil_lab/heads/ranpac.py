"""Calibrated RanPAC (McDonnell et al., 2023; Goswami et al., arXiv 2404.06622).

Ridge regression on wide random ReLU features. A new class enters as samples of a Gaussian that
similar base classes have calibrated, in place of its few shots.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscil_lab.config import Fraction, Seed, Size
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.heads.head import Head
from fscil_lab.heads.teen import likeness

PENALTIES = [10.0**power for power in range(1, 9)]
BLOCK = 4096


@dataclass
class Ridge:
    projection: Tensor
    """P, (D, width)."""
    gram: Tensor
    """G = HᵀH, and `sums` is C = HᵀY, over the base images and the new classes `added` so far."""
    sums: Tensor
    penalty: float = 0.0

    def lift(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu_()

    def plus(self, features: Tensor, labels: Tensor, classes: int) -> "Ridge":
        gram, sums = self.gram.clone(), F.pad(self.sums, (0, classes - self.sums.shape[1]))
        for some, their_labels in zip(features.split(BLOCK), labels.split(BLOCK), strict=True):
            lifted = self.lift(some)
            gram += (lifted.T @ lifted).double()
            sums += (lifted.T @ F.one_hot(their_labels, classes).to(lifted)).double()
        return Ridge(self.projection, gram, sums, self.penalty)

    def predict(self, features: Tensor, penalty: float) -> Tensor:
        """h·(G + λI)⁻¹C"""
        regularised = self.gram.clone()
        regularised.diagonal().add_(penalty)
        weights = torch.linalg.solve(regularised, self.sums).to(features)
        return torch.cat([self.lift(some) @ weights for some in features.split(BLOCK)])


@dataclass
class Prepared:
    base: BaseClasses
    ridge: Ridge
    latest: tuple[Tensor, Ridge]
    """The shots last seen and their ridge, so that a session adds only its own classes."""


class RanPAC(Head):
    """Calibrated RanPAC (arXiv 2404.06622): ridge regression on wide random features.

    It needs every base image's features, which only `cifar100/vit-base` has recorded.
    """

    width: Annotated[int, Field(ge=1, le=20_000)] = 2000
    """Of the random features. Its paper has 10,000, which takes minutes on a CPU."""
    trust: Fraction = 0.9
    """a, the weight of the shots' own mean. Its paper has 0.75 for CIFAR-100, else 0.9."""
    samples: Size = 800
    """The features that are drawn for each new class."""
    seed: Seed = 0
    """Of the random features and of those draws."""

    def prepare(self, base: BaseClasses) -> Prepared:
        """λ is chosen by squared error on a fifth of the base training images."""
        features, labels, classes = base.features.flatten(1), base.labels, len(base.counts)
        generator = torch.Generator().manual_seed(self.seed)
        projection = torch.randn(features.shape[1], self.width, generator=generator).to(features)
        zeros = torch.zeros(self.width, self.width, dtype=torch.float64)
        held = torch.randperm(len(labels), generator=generator) % 5 == 0
        ridge = Ridge(projection, zeros, zeros[:, :0]).plus(features[~held], labels[~held], classes)
        truth = F.one_hot(labels[held], classes)
        ridge.penalty = min(
            PENALTIES, key=lambda p: float((ridge.predict(features[held], p) - truth).norm())
        )
        ridge = ridge.plus(features[held], labels[held], classes)
        return Prepared(base, ridge, (features[:0], ridge))

    def pseudo_features(self, base: BaseClasses, shots: Tensor, label: int) -> Tensor:
        """(K, D) shots -> samples of N(a·mean + (1−a)·Σu_b·mean_b, ½(Σ_c + Σu_b·Σ_b))."""
        generator = torch.Generator().manual_seed(self.seed + label)
        mean, means = shots.mean(0), base.means.flatten(1)
        weights = likeness(mean[None], means)[0]
        # A random mix of residuals has their covariance, with no D × D matrix to factorise.
        spread = (weights / (base.counts - 1).clamp(min=1))[base.labels]
        picked = torch.multinomial(spread, 1024, replacement=True, generator=generator)
        borrowed = (base.features[picked].flatten(1) - means[base.labels[picked]]) * (
            spread.sum() / 1024
        ).sqrt()
        residuals = torch.cat([(shots - mean) / max(1, len(shots) - 1) ** 0.5, borrowed]) / 2**0.5
        mix = torch.randn(self.samples, len(residuals), generator=generator).to(residuals)
        return self.trust * mean + (1 - self.trust) * weights @ means + mix @ residuals

    def scores(self, base: Prepared, shots: Tensor, queries: Tensor) -> Tensor:
        shots, (known, ridge) = shots.flatten(2), base.latest
        if not torch.equal(known, shots[: len(known)]):
            known, ridge = shots[:0], base.ridge
        if len(shots) > len(known):
            labels = range(ridge.sums.shape[1], len(base.base.counts) + len(shots))
            pairs = zip(shots[len(known) :], labels, strict=True)
            drawn = torch.stack([self.pseudo_features(base.base, *pair) for pair in pairs])
            ridge = ridge.plus(
                drawn.flatten(0, 1),
                torch.tensor(labels).repeat_interleave(drawn.shape[1]),
                labels.stop,
            )
        base.latest = shots, ridge
        return ridge.predict(queries.flatten(1), ridge.penalty)
