"""The metrics of a session, in percent. Every one counts images, never batches."""

import math
from dataclasses import dataclass

import numpy as np

from fscil_lab.datasets.protocol import Protocol


@dataclass(frozen=True)
class Session:
    session: int
    classes: int
    accuracy: float
    """A_t, over the test images of all classes so far."""
    base: float
    """A_B: on base-class images, but choosing among all classes so far."""
    new: float | None
    """A_N: the same on all new classes so far. Session 0 has none."""
    harmonic: float | None
    per_class: float
    """The mean of the classes' own accuracies, which a large class cannot dominate."""
    images: int
    weighted: float | None = None
    """With each class weighted as in the paper's test set, where that is another (PlantVillage)."""


def harmonic_mean(base: float, new: float) -> float:
    return 2 * base * new / (base + new) if base + new else 0.0


def score_session(
    session: int,
    protocol: Protocol,
    labels: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray | None = None,
) -> Session:
    classes = protocol.seen(session)
    totals = np.bincount(labels, minlength=classes)
    correct = np.bincount(labels[predictions == labels], minlength=classes)

    def percent(part: slice) -> float:
        return 100 * int(correct[part].sum()) / int(totals[part].sum())

    base = percent(slice(protocol.base))
    new = percent(slice(protocol.base, None)) if session else None
    each = correct[totals > 0] / totals[totals > 0]
    return Session(
        session=session,
        classes=classes,
        accuracy=percent(slice(None)),
        base=base,
        new=new,
        harmonic=None if new is None else harmonic_mean(base, new),
        per_class=float(100 * each.mean()),
        images=len(labels),
        weighted=None
        if weights is None
        else float(100 * np.average(each, weights=weights[:classes])),
    )


def session_matrix(
    protocol: Protocol, labels: np.ndarray, predictions: list[np.ndarray]
) -> list[list[float]]:
    """a[t][j] for j ≤ t: the accuracy after session t on the classes that session j brought."""
    arrival = np.maximum(0, (labels - protocol.base) // protocol.ways + 1)
    matrix = []
    for predicted in predictions:
        tested, right = arrival[: len(predicted)], predicted == labels[: len(predicted)]
        matrix.append((100 * np.bincount(tested, right) / np.bincount(tested)).tolist())
    return matrix


def forgetting(matrix: list[list[float]]) -> float:
    """How far each earlier session's classes end below their best, on average."""
    *earlier, last = matrix
    best = [max(row[j] for row in earlier[j:]) for j in range(len(earlier))]
    return float(np.mean(np.subtract(best, last[:-1])))


def generalised_accuracy(matrix: list[list[float]], protocol: Protocol) -> float:
    """gAcc (Tang et al., arXiv 2407.07468): Average, over every weight of the base classes.

    They count as k sessions' worth, from k = 0 to their true r = base ÷ ways.
    """
    ratio = protocol.base / protocol.ways
    k = np.linspace(0, ratio, math.ceil(ratio) + 1)
    weighed = [
        (k * row[0] + sum(row[1:])) / np.maximum(k + t, 1e-9) for t, row in enumerate(matrix)
    ]
    return float(np.trapezoid(np.mean(weighed, 0), k) / ratio)


def confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes) counts: row = true class, column = predicted class."""
    return np.bincount(labels * classes + predictions, minlength=classes**2).reshape(classes, -1)


def half_interval(values: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval for the mean along axis 0; NaN for one value."""
    from scipy.special import stdtrit

    count = len(values)
    if count < 2:
        return np.full(np.shape(values)[1:], np.nan)
    return stdtrit(count - 1, 0.975) * np.std(values, 0, ddof=1) / count**0.5


def plus_minus(values: np.ndarray, sign: str = "") -> str:
    """The mean, and half the width of its 95% interval."""
    interval = f" ± {half_interval(values):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):{sign}.2f}{interval}"
