"""The FSCIL protocol: how many classes arrive when, and with how many images."""

from dataclasses import dataclass

import numpy as np

from fscil_lab.errors import FscilError


@dataclass(frozen=True)
class Protocol:
    """How many classes arrive when, and with how many images.

    Args:
        base: the classes of session 0, which have plenty of images.
        ways: the new classes of each later session.
        shots: the training images of each new class.
        sessions: the later sessions.

    Example:
        >>> import fscil_lab as fl
        >>> print(fl.Protocol(base=60, ways=5, shots=5, sessions=8))
        60 + 8×5-way 5-shot
    """

    base: int
    ways: int
    shots: int
    sessions: int

    def __post_init__(self) -> None:
        for name, least in (("base", 2), ("ways", 1), ("shots", 1), ("sessions", 1)):
            value = getattr(self, name)
            if not isinstance(value, int) or value < least:
                raise FscilError(f"{name} must be a whole number from {least} up, not {value!r}.")

    @classmethod
    def fit(
        cls, classes: int, base: int, ways: int, shots: int, sessions: int | None = None
    ) -> "Protocol":
        """The protocol that uses all `classes`, or as many as `sessions` take."""
        needed = cls(base, ways, shots, 1 if sessions is None else sessions).classes
        if needed > classes:
            raise FscilError(
                f"{base} base classes and {sessions or 1} session(s) of {ways} need {needed} "
                f"classes, but there are {classes}: {needed - classes} short."
            )
        full, left = divmod(classes - base, ways)
        if sessions is None and left:
            raise FscilError(
                f"The {classes - base} classes after {base} base classes do not fill sessions of "
                f"{ways}: the last is {ways - left} short. Use base {base + left}, or set "
                f"sessions to {full} to leave {left} out."
            )
        return cls(base, ways, shots, sessions or full)

    @classmethod
    def customary(cls, classes: int, ways: int | None = None) -> "Protocol":
        """About 60% base classes and five shots, as in the field's benchmarks."""
        new = max(1, round(0.4 * classes))
        ways = min(5, new) if ways is None else ways
        base = max(2, classes - max(1, new // max(ways, 1)) * ways)
        return cls.fit(classes, base, ways, 5)

    @property
    def classes(self) -> int:
        """How many there are in the end."""
        return self.seen(self.sessions)

    def seen(self, session: int) -> int:
        """C_t, the number of classes learnt by the end of a session."""
        return self.base + session * self.ways

    def arriving(self, session: int) -> range:
        """The labels that a session brings."""
        if not 0 <= session <= self.sessions:
            raise FscilError(f"There is no session {session}: they run from 0 to {self.sessions}.")
        return range(self.seen(session - 1) if session else 0, self.seen(session))

    def __str__(self) -> str:
        return f"{self.base} + {self.sessions}×{self.ways}-way {self.shots}-shot"


def standard_order(rows: np.ndarray) -> np.ndarray:
    """One class's training images, shuffled so that the first K are the field's standard shots.

    The lists that nearly all papers use follow this rule: the legacy generator with seed 1,
    started afresh for each class, over the images in the data set's original order.
    """
    return rows[np.random.RandomState(1).permutation(len(rows))]


def by_class(rows: np.ndarray, labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """For each label below `classes`, those of `rows` that have it, in their given order."""
    ordered = rows[np.argsort(labels[rows], kind="stable")]
    edges = np.searchsorted(labels[ordered], np.arange(classes + 1))
    return [ordered[edges[label] : edges[label + 1]] for label in range(classes)]
