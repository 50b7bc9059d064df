"""How sure an answer is, judged by the held-out shots alone."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Chosen on other photos than those that docs/results.md reports.
PRIOR_MISTAKES = 0.3  # so that a few shots, all right, do not make it certain
ALL_SHOTS_GAIN = 1.1  # a held-out shot meets a mean of one shot fewer than a new photo does
UNFAMILIAR_SHARE = 0.07
UNFITTED_SCALE = 1.0


def fitted_scale(scores: Tensor, labels: Tensor) -> float:
    """The s for which softmax(s·scores), (N, C), is likeliest to give the labels."""
    from scipy.optimize import minimize_scalar

    centred = scores - scores.amax(1, keepdim=True)
    size, smoothing = float(-centred.mean()) + 1e-9, PRIOR_MISTAKES / (len(labels) + 2)

    def loss(log_scale: float) -> float:
        logits = centred * (np.exp(log_scale) / size)
        return float(F.cross_entropy(logits, labels, label_smoothing=smoothing))

    best = minimize_scalar(loss, bounds=(-5, 7), method="bounded", options={"xatol": 0.01})
    return ALL_SHOTS_GAIN * float(np.exp(best.x)) / size


def least_sure(probabilities: Tensor, labels: Tensor, error_rate: float) -> float:
    """The lowest probability down to which the held-out answers keep within an error rate.

    Few shots can be all right by luck, so their probabilities must promise that rate as well.
    """
    best, answers = probabilities.max(1)
    best, order = best.sort(descending=True)
    counts = torch.arange(1, len(best) + 1)
    errors = torch.maximum((answers != labels)[order].cumsum(0), (1 - best).cumsum(0)) / counts
    within = best[errors <= error_rate]
    return min(float(within[-1]) if len(within) else 1.0, 1 - error_rate)


@dataclass(frozen=True)
class Familiar:
    """Flags photos whose best cosines, plain and whitened, are lower than nearly all the shots'."""

    weights: Tensor
    least: float

    @classmethod
    def of(cls, best: Tensor) -> "Familiar":
        """From the held-out shots' two best cosines, (N, 2)."""
        if len(best) < 3:
            return cls(torch.zeros(2), -1.0)
        weights = 1 / best.std(0).clamp(min=0.01)
        return cls(
            weights, float((best @ weights).quantile(UNFAMILIAR_SHARE, interpolation="lower"))
        )

    def flags(self, best: Tensor) -> Tensor:
        return best @ self.weights < self.least
