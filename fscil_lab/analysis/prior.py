"""MoTiC's Eqs 5-7: how wrong a few-shot mean is, and what a prior can do about it."""

from dataclasses import dataclass

import numpy as np
import torch

from fscil_lab.features.base_classes import joined
from fscil_lab.features.features import Features
from fscil_lab.heads.teen import likeness

MOST_SHOTS = 20


def posterior(shots: np.ndarray | int, noise: float, prior: float) -> tuple[np.ndarray, np.ndarray]:
    """(a, variance) for K `shots`, σ = `noise` and ρ = `prior`.

    Eq. 6 is m_Bayes = a·m_MLE + (1−a)·m_c′, and Eq. 7 is its posterior variance.
    """
    precision = np.asarray(shots) / noise**2 + 1 / prior**2
    return shots / noise**2 / precision, 1 / precision


@dataclass(frozen=True)
class Errors:
    """Mean squared error per coordinate, for each number of `shots`."""

    shots: np.ndarray
    mle: np.ndarray
    bayes: np.ndarray
    mle_formula: np.ndarray
    bayes_formula: np.ndarray


def _with_formulas(
    mle: np.ndarray, bayes: np.ndarray, noise: float, prior: float, distance: float
) -> Errors:
    """a²σ²/K + (1−a)²δ², where δ is how far the prior really is off. At δ = ρ it is Eq. 7."""
    shots = np.arange(1, len(mle) + 1)
    weight, _ = posterior(shots, noise, prior)
    variance = noise**2 / shots  # Eq. 5
    return Errors(
        shots, mle, bayes, variance, weight**2 * variance + (1 - weight) ** 2 * distance**2
    )


def simulate(
    noise: float, prior: float, distance: float, trials: int = 2000, seed: int = 0
) -> tuple[Errors, np.ndarray, np.ndarray]:
    """A 2-D class at the origin whose prior mean is off by `distance` in each coordinate.

    Returns the errors, and both estimates for every K: (MOST_SHOTS, trials, 2) each.
    """
    shots = np.arange(1, MOST_SHOTS + 1)[:, None, None]
    samples = noise * np.random.default_rng(seed).standard_normal((MOST_SHOTS, trials, 2))
    mle = samples.cumsum(0) / shots
    weight, _ = posterior(shots, noise, prior)
    bayes = weight * mle + (1 - weight) * distance
    errors = [np.square(estimate).mean((1, 2)) for estimate in (mle, bayes)]
    return _with_formulas(errors[0], errors[1], noise, prior, distance), mle, bayes


class PrototypeErrors:
    """The same on real features. The truth is the mean of a new class's test features, and the
    prior mean is a blend of the base classes that resemble its shots.

    σ comes from the base classes alone. So does `base_distance`, a guess at ρ: how far each base
    class lies from the blend of the others.
    """

    def __init__(self, features: Features, draws: int = 30) -> None:
        benchmark, base = features.benchmark, features.base
        self.features, self.draws, means = features, draws, base.joined_means
        test, labels = joined(features.test), torch.from_numpy(benchmark.labels[benchmark.test])
        truth = torch.stack(
            [test[labels == c].mean(0) for c in range(len(means), len(benchmark.classes))]
        )
        most = min(MOST_SHOTS, benchmark.most_shots)
        drawn = joined(features[np.stack([benchmark.draw_shots(s, most) for s in range(draws)])])
        mle = drawn.cumsum(2) / torch.arange(1, most + 1)[:, None]  # (draws, classes, K, D)
        prior = (likeness(mle.flatten(0, 2), means) @ means).view_as(mle)
        off_mle, off_prior = mle - truth[:, None], prior - truth[:, None]
        # The error of a·m_MLE + (1−a)·m′ is quadratic in a, so three means serve every ρ.
        self._mle, self._cross, self._prior = (
            (a * b).mean((0, 1, 3)).numpy()
            for a, b in ((off_mle, off_mle), (off_mle, off_prior), (off_prior, off_prior))
        )
        self.noise = float(base.covariance.diagonal().mean().sqrt())
        others = likeness(means, means).fill_diagonal_(0)
        blends = others / others.sum(1, keepdim=True) @ means
        self.base_distance = float((means - blends).square().mean().sqrt())

    def at(self, prior: float) -> Errors:
        weight, _ = posterior(np.arange(1, len(self._mle) + 1), self.noise, prior)
        bayes = weight**2 * self._mle + 2 * weight * (1 - weight) * self._cross
        bayes += (1 - weight) ** 2 * self._prior
        return _with_formulas(self._mle, bayes, self.noise, prior, self.base_distance)
