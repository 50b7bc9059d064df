"""What every head is: a classifier that does arithmetic on a frozen encoder's features."""

from typing import Any, ClassVar

from torch import Tensor

from fscil_lab.config import Config
from fscil_lab.features.base_classes import BaseClasses


class Head(Config):
    """A classifier on a frozen encoder's features, and the base class of your own.

    A subclass adds settings as annotated attributes, and writes `scores`. It goes wherever a
    head's name does: to `evaluate`, to a method's `head` setting, and to the stepper.

    Example:
        >>> import torch
        >>> import fscil_lab as fl
        >>> class Euclidean(fl.Head):
        ...     independent = True
        ...     def scores(self, base, shots, queries):
        ...         means = torch.cat([base.means, shots.mean(1)])
        ...         return -torch.cdist(queries.flatten(1), means.flatten(1))
        >>> fl.evaluate("cifar100/ce", head=Euclidean()).setup.head
        'euclidean'
    """

    name: ClassVar[str] = "head"
    independent: ClassVar[bool] = False
    """True if no class's score depends on the other new classes. All sessions then take one call.
    It is not inherited."""
    keeps_means: ClassVar[bool] = False
    """True if a new class's mean is all that it needs of the shots. It is not inherited either."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.independent = vars(cls).get("independent", False)
        cls.keeps_means = vars(cls).get("keeps_means", False)

    def prepare(self, base: BaseClasses) -> Any:
        """Learn session 0. What it returns is handed to `scores`, for every session and redraw.

        `base` has the base classes' `features`, `labels`, `means` and other statistics, and the
        class names as `classes` and `new_classes`.
        """
        return base

    def scores(self, base: Any, shots: Tensor, queries: Tensor) -> Tensor:
        """Score some queries against every class so far. M is the encoder's rotations.

        Args:
            base: what `prepare` returned.
            shots: (N, K, M, d), K features of each of the N new classes so far; none in session 0.
            queries: (Q, M, d)

        Returns:
            (Q, base classes + N), higher for likelier.
        """
        raise NotImplementedError

    def numbers_kept(self, shots: int, width: int) -> int:
        """How many it needs to store for a new class, whose features are `width` = M·d long."""
        return width if self.keeps_means else shots * width

    @property
    def label(self) -> str:
        """Its name in results, with the settings that were passed in."""
        changed = ", ".join(f"{key}={value}" for key, value in self.given().items())
        return f"{self.name} ({changed})" if changed else self.name


class TrainedHead(Head):
    """A method's own head, which scores with layers that were trained along with the encoder."""

    network: Any
    """As the method trained it."""

    @property
    def label(self) -> str:
        return self.name
