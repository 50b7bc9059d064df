"""FACT: Forward Compatible Training (Zhou et al., arXiv 2203.06953).

It reserves room for the classes to come with virtual prototypes, and rehearses their arrival with
mixtures of two base images.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Fraction, Size, Weight
from fscil_lab.data.augment import cutout
from fscil_lab.encoders import Encoder
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.features import Features
from fscil_lab.heads.head import TrainedHead
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.heads.ncm import fused_cosine, prototypes
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import EXCLUDED, CosineClassifier
from fscil_lab.training.recipe import Batch, Network
from fscil_lab.training.trainer import Trainer

OPEN_TO = 3  # base classes for each virtual prototype


class ReservingClassifier(CosineClassifier):
    """Real prototypes, then virtual ones. `allowed` (classes, virtual) says who may use which."""

    allowed: Tensor

    def __init__(self, width: int, classes: int, virtual: int, scale: float) -> None:
        super().__init__(width, classes + virtual, scale)
        nn.init.orthogonal_(self.weight)
        self.classes = classes
        self.register_buffer("allowed", torch.rand(classes, virtual).argsort(0) < OPEN_TO)


@dataclass
class FACTBatch(Batch):
    mixtures: Tensor
    """(N', d): features of mixed pairs of images from different classes."""


def towards(logits: Tensor, target: Tensor, without: Tensor | None = None) -> Tensor:
    """Cross-entropy, with one logit of each row masked. It is 0 for no rows."""
    if without is not None:
        logits = logits.scatter(1, without[:, None], EXCLUDED)
    return F.cross_entropy(logits, target, reduction="sum") / max(1, len(logits))


class FACT(Method):
    name = "fact"
    title = "FACT"

    virtual_classes: Size = 40
    lambda_virtual: Weight = 0.001
    cutout: Fraction = 0.5
    """The side of the square that is greyed out, as a share of the image's."""
    eta: Fraction = 0.1
    """The weight of the virtual prototypes' vote in later sessions."""

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        own: dict[str, Any] = {"epochs": 600, "batch_size": 256, "schedule": "cosine"}
        own |= {"auto_augment": "cifar10", "auto_augment_odds": 1}
        return presets.rival_recipe(
            dataset, own | {"virtual_classes": 100 if dataset == "cub200" else 40}
        )

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"cutout": 0}

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        classifier = ReservingClassifier(encoder.width, classes, self.virtual_classes, self.scale)
        return Network(encoder, classifier=classifier)

    def augment(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        view = super().augment(images, aspects, generator)
        return cutout(view, round(self.cutout * self.image_size), generator)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> FACTBatch:
        partners = torch.randperm(len(labels)).to(labels.device)
        differ, weight = (
            labels != labels[partners],
            torch.distributions.Beta(0.5, 0.5).sample().item(),
        )

        def append_mixtures(stage: nn.Module, inputs: Any, maps: Tensor) -> Tensor:
            return torch.cat([maps, weight * maps[differ] + (1 - weight) * maps[partners[differ]]])

        with network.encoder.network.get_submodule("layer2").register_forward_hook(append_mixtures):
            features = network.encoder(views[:, 0])
        return FACTBatch(
            features[None, : len(labels)], labels, epoch, network, features[len(labels) :]
        )

    def losses(self, batch: FACTBatch) -> dict[str, Tensor]:
        classifier, labels = batch.network.classifier, batch.labels
        base, real, mixed = (
            classifier.classes,
            classifier(batch.features[0]),
            classifier(batch.mixtures),
        )
        reserved = base + real[:, base:].masked_fill(~classifier.allowed[labels], EXCLUDED).argmax(
            1
        )
        virtual, known = base + mixed[:, base:].argmax(1), mixed[:, :base].argmax(1)
        return {
            "ce": towards(real[:, :base], labels),
            "reserve": self.lambda_virtual * towards(real, reserved, without=labels),  # L₂
            "forecast": self.lambda_virtual * towards(mixed, virtual),  # L₃
            "recall": self.lambda_virtual * towards(mixed, known, without=virtual),  # L₄
        }

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return FrozenLearner(features, FACTHead(network=network, eta=self.eta))


class FACTHead(TrainedHead):
    name = "virtual prototypes"

    eta: Fraction = 0.1

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        classifier, means = self.network.classifier, prototypes(base, shots)
        direct = (classifier.scale * fused_cosine(queries, means)).softmax(1)
        if not len(shots):
            return direct
        virtual = classifier.weight[classifier.classes :, None]
        via_virtual = fused_cosine(queries, virtual) @ fused_cosine(virtual, means)
        return (1 - self.eta) * direct + self.eta * via_virtual.softmax(1)
