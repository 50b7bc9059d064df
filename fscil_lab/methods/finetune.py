"""Fine-tuning, the lower bound."""

from fscil_lab.config import Count, Positive
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.methods.later_sessions import LaterSession, tuning
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import widen
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at


class FineTune(Incremental, Method):
    """The lower bound: train everything on each session's few images, and forget the rest.

    Session 0 is the baseline's.
    """

    name = "finetune"
    title = "Fine-tune"
    keeps = "nothing"
    capturable = True
    presets = (Preset("smoke", session_steps=3),)

    session_steps: Count = 100
    """The steps of SGD in each later session."""
    session_lr: Positive = 0.01
    """Their learning rate."""

    def train_session(self, session: LaterSession) -> None:
        widen(session.network.classifier, len(session.shots))
        # One batch holds all the shots, so an epoch is a step. No old image is among them.
        rows, steps = session.shots.ravel(), self.session_steps
        constant = steps_at() | {"batch_size": max(2, len(rows))}
        session.fit(tuning(self, "sgd", self.session_lr, steps, **constant), rows)
