"""SSFE-Net: Self-Supervised Feature Enhancement (Pan et al., WACV 2023).

Stage 1 trains a teacher without labels (simsiam.py). Stage 2, here, trains the student with the
teacher's features mixed in and distilled. Stage 3 drops the teacher, and classifies by class means.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Fraction, Positive, Size, Weight
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.backbones import BACKBONES, backbone_width
from fscil_lab.errors import check_choice
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import cross_entropy, frozen
from fscil_lab.methods.simsiam import SimSiam
from fscil_lab.training.recipe import Batch, Network

PAPER: dict[str, dict[str, Any]] = {
    "cub200": {"teacher_decay": 0.25},
    "cotton": {"teacher_shots": 3, "teacher_queries": 2},  # a class has five images
    "soy": {"teacher_shots": 3, "teacher_queries": 2},
}


def released_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """|mean of t·(ln t − v)| over all entries: what the released code computes and calls KL.

    It is no divergence, and not 0 at v = t. Both are (N, d); t ≥ 0, and t = 0 adds 0.
    """
    return (torch.xlogy(teacher, teacher) - teacher * student).mean().abs()


def kl_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(softmax(t) ‖ softmax(v)), averaged over images: the paper's words, read literally."""
    log_p, log_r = teacher.log_softmax(-1), student.log_softmax(-1)
    return F.kl_div(log_r, log_p, reduction="batchmean", log_target=True)


DISTILLATIONS = {"released": released_distillation, "kl": kl_distillation}


class Teacher(nn.Sequential):
    """t = Conv(teacher(x)). It stays in evaluation mode while the student trains."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


@dataclass
class SSFEBatch(Batch):
    taught: Tensor
    """(V, N, d): the teacher's features t of the same views."""


class SSFE(Method):
    name = "ssfe"
    title = "SSFE-Net"
    capturable = True

    # The switches of Table 6.
    teacher: str = "resnet50"
    """A backbone, or `none`."""
    kd: bool = True
    """Off means α = 0, with the mixing kept."""
    teacher_shots: Size = 5

    alpha: Weight = 0.9
    beta: Weight = 0.8
    gamma: Weight = 0.2
    distillation: Literal["released", "kl"] = "released"

    teacher_batches: Literal["episodes", "plain"] = "episodes"
    teacher_ways: Size = 5
    teacher_queries: Size = 5
    teacher_episodes: Size = 100
    """In each epoch."""
    teacher_epochs: Count = 50
    teacher_lr: Positive = 0.1
    teacher_decay: Fraction = 0.1
    teacher_optimizer: Literal["sgd", "muon"] = "sgd"
    """`sgd` is the released recipe: no momentum, and decay after 40% and 80% of the epochs."""
    teacher_seed: Count = 0
    """Apart from the run's seed, so that one teacher serves all students."""

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        return presets.ssfe_recipe(dataset) | PAPER.get(dataset, {})

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        if preset == "smoke":
            return {"teacher": "resnet8", "teacher_epochs": 2, "teacher_episodes": 2}
        short = {"teacher": "resnet20", "teacher_epochs": 2, "teacher_optimizer": "muon"}
        return short | {"distillation": "kl"}

    def check(self) -> None:
        super().check()
        check_choice("teacher", self.teacher, ("none", *BACKBONES))

    @property
    def label(self) -> str:
        if self.teacher == "none":
            return f"{self.title}, no teacher"
        return self.title + (
            ", no KD" if not self.kd else ", true KL" * (self.distillation == "kl")
        )

    def earlier_stage(self, seed: int) -> tuple[Method, int] | None:
        if self.teacher == "none":
            return None
        # Only what shapes its images comes from the student, so other students can share it.
        inputs = {"image_size", "stored_size", "test_resize", "normalisation"}
        inputs |= {"crop", "crop_area", "crop_ratio"}
        steps = [round(share * self.teacher_epochs) for share in (0.4, 0.8)]
        sgd = {"momentum": 0, "schedule": "milestones", "milestones": steps}
        teacher = SimSiam(
            **self.model_dump(include=inputs),
            **sgd if self.teacher_optimizer == "sgd" else {"schedule": "linear"},
            backbone=self.teacher,
            width=backbone_width(self.backbone),
            views=2,
            auto_augment="none",
            optimizer=self.teacher_optimizer,
            epochs=self.teacher_epochs,
            lr=self.teacher_lr,
            decay=self.teacher_decay,
            batch_size=self.teacher_ways * (self.teacher_shots + self.teacher_queries),
            episodic=self.teacher_batches == "episodes",
            episodes=self.teacher_episodes,
            episode_ways=self.teacher_ways,
            episode_images=self.teacher_shots + self.teacher_queries,
        )
        return teacher, self.teacher_seed

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        network = super().build(encoder, classes, earlier)
        if earlier is not None:
            network.teacher = frozen(Teacher(earlier.encoder, earlier.converter)).eval()
        return network

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> Batch:
        batch = super().encode(network, views, labels, epoch)
        if self.teacher == "none":
            return batch
        taught = network.teacher(views.flatten(0, 1)).float().unflatten(0, views.shape[:2])
        return SSFEBatch(batch.features, labels, epoch, network, taught.transpose(0, 1))

    def losses(self, batch: SSFEBatch) -> dict[str, Tensor]:
        """Eq. 3: L = CE(s·cos(β·v + γ·t, w_c); y) + α·L_KL(v, t)."""
        if self.teacher == "none":
            return super().losses(batch)
        v, t = batch.features, batch.taught
        mixed = self.beta * v + self.gamma * t
        terms = {"ce": cross_entropy(batch.network.classifier(mixed), batch.labels)}
        if self.kd:
            distil = DISTILLATIONS[self.distillation]
            terms["kd"] = self.alpha * distil(v.flatten(0, 1), t.flatten(0, 1))
        return terms
