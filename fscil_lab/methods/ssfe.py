"""SSFE-Net: Self-Supervised Feature Enhancement (Pan et al., WACV 2023).

Stage 1 trains a teacher without labels (simsiam.py). Stage 2, here, trains the student with the
teacher's features mixed in and distilled. Stage 3 drops the teacher, and classifies by class means.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import field_serializer, field_validator
from torch import Tensor, nn

from fscil_lab.config import Count, Fraction, Positive, Seed, Size, Weight
from fscil_lab.encoders.backbones import as_backbone, stored_backbone
from fscil_lab.methods.building import build_encoder
from fscil_lab.methods.interfaces import Stage, TwoStage
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import cross_entropy, frozen
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import TUNED_DATA, steps_at, usual_recipe
from fscil_lab.methods.simsiam import SimSiam
from fscil_lab.training.network import Batch, Network, training_only
from fscil_lab.training.trainer import seeded

COLLAPSED = 0.1  # of the spread that directions drawn at random would have


def _as_teacher(given: Any) -> Any:
    return given if given == "none" else as_backbone(given)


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


class SSFE(TwoStage, Method):
    """SSFE-Net: Self-Supervised Feature Enhancement (Pan et al., WACV 2023).

    A large teacher first learns from the base images without labels. The student then learns the
    base classes with the teacher's features mixed in and distilled. The teacher is dropped, the
    student is frozen, and a class is the mean of its features.

    Example:
        >>> import fscil_lab as fl
        >>> run = fl.train("leaves", fl.SSFE(alpha=0.5), "smoke", progress=False)
        >>> list(run.curves)
        ['ce', 'kd']
    """

    name = "ssfe"
    title = "SSFE-Net"
    capturable = True
    published_on = ("miniimagenet", "cub200", "plantvillage")
    presets = (
        *usual_recipe(epochs=150, batch_size=32, **steps_at(60, 90)),
        Preset("paper", on="cifar100 miniimagenet", batch_size=128),
        Preset("paper", on="miniimagenet", schedule="cosine"),
        Preset("paper", on="cub200", epochs=100, lr=0.002, **steps_at(20, 60, 80, decay=0.25)),
        Preset("paper", on="cub200", teacher_decay=0.25),
        Preset("paper", on="cotton soy", teacher_shots=3, teacher_queries=2),  # of five images
        Preset("smoke", teacher="resnet8", teacher_epochs=2, teacher_episodes=2),
        Preset("quick", teacher="resnet20", teacher_epochs=2),
        Preset("quick fast best", teacher_optimizer="muon", distillation="kl"),
        Preset("fast best", on=TUNED_DATA, teacher="resnet9"),
        Preset("fast", on=TUNED_DATA, teacher_epochs=3),
    )

    teacher: Any = "resnet50"
    """The teacher's network, as for `backbone`; or `none`. This and the next two are Table 6's
    switches."""
    kd: bool = True
    """Distil the teacher's features. Off means α = 0, with the mixing kept."""
    teacher_shots: Size = 5
    """The support images of each class in a teacher's episode."""
    alpha: Weight = 0.9
    """α, the weight of the distillation term."""
    beta: Weight = 0.8
    """β, the student's share of the feature that is classified."""
    gamma: Weight = 0.2
    """γ, the teacher's share of it."""
    distillation: Literal["released", "kl"] = "released"
    """The released code's term, which is no divergence, or the true Kullback-Leibler one."""
    teacher_batches: Literal["episodes", "plain"] = "episodes"
    """Whether the teacher's batches are episodes or shuffled images."""
    teacher_ways: Size = 5
    """The classes in a teacher's episode."""
    teacher_queries: Size = 5
    """The further images of each class in it."""
    teacher_episodes: Size = 100
    """The episodes in each of the teacher's epochs."""
    teacher_epochs: Count = 50
    """The teacher's epochs."""
    teacher_lr: Positive = 0.1
    """The teacher's peak learning rate."""
    teacher_decay: Fraction = 0.1
    """Its learning-rate multiplier after 40% and after 80% of its epochs."""
    teacher_optimizer: Literal["sgd", "muon"] = "sgd"
    """`sgd` is the released recipe, with no momentum. `muon` has a linear schedule."""
    teacher_seed: Seed = 0
    """Apart from the run's seed, so that one teacher serves all students."""

    _check_teacher = field_validator("teacher", mode="plain")(_as_teacher)
    _store_teacher = field_serializer("teacher", when_used="json")(staticmethod(stored_backbone))

    def first_stage(self, seed: int) -> Stage | None:
        if self.teacher == "none":
            return None
        # Only what shapes its images comes from the student, so other students can share it.
        inputs = ("image_size", "stored_size", "test_resize", "normalisation")
        shared = {
            name: getattr(self, name) for name in (*inputs, "crop", "crop_area", "crop_ratio")
        }
        steps = [round(share * self.teacher_epochs) for share in (0.4, 0.8)]
        sgd = {"momentum": 0, "schedule": "milestones", "milestones": steps}
        with seeded(0):
            width = build_encoder(self.replace(pretrained=False)).width
        teacher = SimSiam(
            **shared,
            **sgd if self.teacher_optimizer == "sgd" else {"schedule": "linear"},
            backbone=self.teacher,
            width=width,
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
        return Stage(teacher, self.teacher_seed)

    def take_over(self, network: Network, first: Network, last_terms: dict[str, float]) -> None:
        network.teacher = training_only(frozen(Teacher(first.encoder, first.converter)).eval())
        if (spread := last_terms.get("spread", 1)) < COLLAPSED:
            warnings.warn(
                f"The teacher has collapsed (spread {spread:.3f}, where 1 is sound): it gives all "
                "images nearly the same output. Try another teacher_lr or teacher_seed.",
                stacklevel=1,
            )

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

    @property
    def label(self) -> str:
        if self.teacher == "none":
            return f"{self.title}, no teacher"
        if not self.kd:
            return f"{self.title}, no KD"
        return self.title + ", true KL" * (self.distillation == "kl")
