"""Fine-tuning, the lower bound: train everything on each session's few images, and forget."""

from typing import Any

import numpy as np

from fscil_lab.config import Count, Positive
from fscil_lab.features.features import Features
from fscil_lab.heads.learner import Learner
from fscil_lab.methods.method import Method
from fscil_lab.methods.retraining import Retrainer, widen
from fscil_lab.training.recipe import Network
from fscil_lab.training.trainer import Trainer


class FineTune(Method):
    """Session 0 is the baseline's."""

    name = "finetune"
    title = "Fine-tune"
    capturable = True

    session_steps: Count = 100
    session_lr: Positive = 0.01

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"session_steps": 3} if preset == "smoke" else {}

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return FineTuner(self, network, features, trainer)


class FineTuner(Retrainer):
    method: FineTune

    def train_session(self, shots: np.ndarray) -> None:
        widen(self.network.classifier, len(shots))
        # One batch holds all the shots, so an epoch is a step. No old image is among them.
        recipe = self.method.replace(
            epochs=self.method.session_steps,
            batch_size=max(2, shots.size),
            optimizer="sgd",
            lr=self.method.session_lr,
            encoder_lr=None,
            schedule="milestones",
            milestones=(),
        )
        self.fit(recipe, shots.ravel())
