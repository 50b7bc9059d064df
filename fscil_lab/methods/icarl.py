"""iCaRL: Incremental Classifier and Representation Learning (Rebuffi et al., CVPR 2017)."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Positive
from fscil_lab.encoders import Encoder
from fscil_lab.methods.interfaces import Incremental
from fscil_lab.methods.later_sessions import LaterSession, tuning
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import frozen, widen
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at, usual_recipe
from fscil_lab.training.network import Batch, Network


def herd(unit: Tensor, count: int) -> list[int]:
    """Its Algorithm 4: each pick of `unit` (N, d) brings the picks' mean nearest to that of all."""
    picks: list[int] = []
    mean, total = unit.mean(0), torch.zeros_like(unit[0])
    for number in range(1, min(count, len(unit)) + 1):
        distances = (mean - (total + unit) / number).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
        total = total + unit[picks[-1]]
    return picks


def sigmoid_loss(logits: Tensor, labels: Tensor, old_logits: Tensor | None) -> Tensor:
    """Its Algorithm 3: a new class's target is one-hot, and an old one's is the old network's.

    logits (N, classes), old_logits (N, old classes). Summed over classes, averaged over images.
    """
    targets = F.one_hot(labels, logits.shape[1]).to(logits)
    if old_logits is not None:
        targets[:, : old_logits.shape[1]] = old_logits.sigmoid()
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)


@dataclass
class ICaRLBatch(Batch):
    old_logits: Tensor | None


class ICaRL(Incremental, Method):
    """iCaRL: Incremental Classifier and Representation Learning (arXiv 1611.07725).

    Unlike the other methods it keeps images: a few exemplars of every class. Each session trains on
    those and the new images, and a class is the mean of its exemplars' features.
    """

    name = "icarl"
    title = "iCaRL"
    keeps = "images"
    published_on = ("cifar100",)
    presets = (
        *usual_recipe(epochs=70, batch_size=128, weight_decay=1e-5, **steps_at(49, 63, decay=0.2)),
        # Its rate of 2 is for a loss that is averaged over the 100 classes, and ours sums them.
        Preset("paper", lr=0.02),
        Preset("smoke quick fast best", lr=0.02, session_lr=0.005, session_epochs=3),
        Preset("smoke quick", exemplars=200),
        Preset("smoke", session_epochs=1),
    )

    exemplars: Count = 2000
    """The images that it keeps, shared equally among the classes so far; at least one each."""
    session_epochs: Count = 70
    """The epochs of each later session."""
    session_lr: Positive = 0.02
    """Their peak learning rate."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        return Network(encoder, classifier=nn.Linear(encoder.width, classes))

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> ICaRLBatch:
        images = views[:, 0]
        old = network.previous.eval()(images).float() if hasattr(network, "previous") else None
        return ICaRLBatch(network.encoder(images)[None], labels, epoch, network, old)

    def losses(self, batch: ICaRLBatch) -> dict[str, Tensor]:
        logits = batch.network.classifier(batch.features[0])
        return {"bce": sigmoid_loss(logits, batch.labels, batch.old_logits)}

    def start_sessions(self, session: LaterSession) -> None:
        base = session.benchmark.base
        labels = session.benchmark.labels[base]
        self._add_exemplars(session, [], [base[labels == label] for label in np.unique(labels)])

    def train_session(self, session: LaterSession) -> None:
        network, epochs = session.network, self.session_epochs
        network.previous = frozen(deepcopy(nn.Sequential(network.encoder, network.classifier)))
        widen(network.classifier, len(session.shots))
        steps = steps_at(epochs * 7 // 10, epochs * 9 // 10, decay=0.2)
        rows = np.concatenate([*network.exemplars, *session.shots])
        session.fit(tuning(self, "sgd", self.session_lr, epochs, **steps), rows)
        self._add_exemplars(session, network.exemplars, list(session.shots))

    def _add_exemplars(
        self, session: LaterSession, old: list[np.ndarray], classes: list[np.ndarray]
    ) -> None:
        """Herd the new classes' images, and drop the old classes' last picks to make room."""

        def unit_features(groups: list[np.ndarray]) -> tuple[Tensor, ...]:
            unit = F.normalize(session.encode(np.concatenate(groups)), dim=1)
            return unit.split(list(map(len, groups)))

        network: Any = session.network
        each = max(1, self.exemplars // (len(old) + len(classes)))
        new = zip(classes, unit_features(classes), strict=True)
        kept = [rows[:each] for rows in old]
        network.exemplars = kept + [rows[herd(unit, each)] for rows, unit in new]
        network.means = torch.stack([unit.mean(0) for unit in unit_features(network.exemplars)])

    def classify(self, network: Network, features: Tensor) -> Tensor:
        return F.normalize(features, dim=1) @ F.normalize(network.means, dim=1).T

    @property
    def classifies_by(self) -> str:
        return "exemplar means"

    def kept_bytes(self, session: LaterSession) -> int:
        return len(session.network.exemplars[-1]) * 3 * self.stored_size**2
