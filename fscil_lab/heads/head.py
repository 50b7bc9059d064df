"""What every head is: a classifier that does arithmetic on a frozen encoder's features."""

from typing import Any, ClassVar

from torch import Tensor

from fscil_lab.config import Config
from fscil_lab.features.base_classes import BaseClasses


class Head(Config):
    """Subclass it, add settings as annotated attributes, and write `scores`."""

    name: ClassVar[str]
    independent: ClassVar[bool] = False
    """True if no class's score depends on the other new classes. All sessions then take one call.
    It is not inherited."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.independent = vars(cls).get("independent", False)

    def prepare(self, base: BaseClasses) -> Any:
        """Session 0. Whatever it returns is handed to `scores`, for every session and redraw."""
        return base

    def scores(self, base: Any, shots: Tensor, queries: Tensor) -> Tensor:
        """(Q, base classes + N), higher for likelier.

        shots (N, K, M, d) are those of all N new classes so far, none in session 0;
        queries (Q, M, d).
        """
        raise NotImplementedError

    @property
    def label(self) -> str:
        changed = ", ".join(f"{key}={value}" for key, value in self.given().items())
        return f"{self.name} ({changed})" if changed else self.name


class TrainedHead(Head):
    """A method's own head, which scores with layers that were trained along with the encoder."""

    network: Any

    @property
    def label(self) -> str:
        return self.name
