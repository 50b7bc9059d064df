"""What a method mixes in when five hooks are not enough: `class Mine(fl.OwnHead, fl.Method)`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from torch import Tensor

from fscil_lab.datasets.protocol import Protocol
from fscil_lab.heads.head import Head
from fscil_lab.training.network import Network

if TYPE_CHECKING:
    from fscil_lab.methods.later_sessions import LaterSession
    from fscil_lab.methods.method import Method


@dataclass(frozen=True)
class Stage:
    """A training that comes before a method's own, such as a teacher's.

    Attributes:
        method: with all the settings that it needs, as no preset is applied to it.
        seed: runs that ask for the same method and seed share one training.
    """

    method: "Method"
    seed: int


class TwoStage(ABC):
    """For a method that first trains something else on the base images, as SSFE-Net and CEC do.

    The first stage is trained once and cached. The five hooks are the second stage's.
    """

    @abstractmethod
    def first_stage(self, seed: int) -> Stage | None:
        """What to train first, given the run's seed; None for nothing."""

    @abstractmethod
    def take_over(self, network: Network, first: Network, last_terms: dict[str, float]) -> None:
        """Put what is needed of the `first` stage's network into the one that `build` made.

        `last_terms` are the first stage's loss terms as it ended.
        """

    def second_stage(self) -> Self:
        """The settings that the loop follows in the second stage, if not the method's own."""
        return self


class Episodic(ABC):
    """For a method whose steps are episodes of a few classes, and not shuffled batches."""

    @abstractmethod
    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> Sequence[np.ndarray]:
        """For each of an epoch's steps, the positions of its images in `labels` (N,)."""

    def sized_for(self, labels: np.ndarray) -> Self:
        """A copy whose episodes ask for no more classes and images than `labels` have."""
        return self


class OwnHead(ABC):
    """For a method that classifies with parts that it trained, such as CEC's attention."""

    @abstractmethod
    def own_head(self, network: Network, protocol: Protocol) -> Head:
        """The head of its results, given its trained network."""


class Incremental(ABC):
    """For a method that goes on training in the later sessions, such as fine-tuning.

    Set its `keeps` too, which results report.
    """

    def planned_for(self, protocol: Protocol) -> Self:
        """A copy with any setting that depends on the sessions to come."""
        return self

    def start_sessions(self, session: "LaterSession") -> None:  # noqa: B027
        """Keep what is needed of session 0, which has just ended. `classify` is called next."""

    @abstractmethod
    def train_session(self, session: "LaterSession") -> None:
        """Teach `session.network` the classes of `session.shots`, as a rule by `session.fit`."""

    def classify(self, network: Network, features: Tensor) -> Tensor:
        """Features (Q, d) -> scores (Q, classes learnt so far)."""
        return network.classifier(features)

    @property
    def classifies_by(self) -> str:
        """What results call its `classify`."""
        return "trained classifier"

    def kept_bytes(self, session: "LaterSession") -> int | None:
        """What it holds of each new class after the last session; None if that is not known."""
        known = {"nothing": 0, "features": 4 * session.network.encoder.width}
        return known.get(getattr(self, "keeps", ""))
