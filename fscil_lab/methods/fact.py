"""FACT: Forward Compatible Training (Zhou et al., arXiv 2203.06953)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Fraction, Positive, Size, Weight
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.heads.head import Head, TrainedHead
from fscil_lab.heads.ncm import fused_cosine, prototypes
from fscil_lab.images.augment import cutout
from fscil_lab.methods.interfaces import OwnHead
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import EXCLUDED, CosineClassifier
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at, usual_recipe
from fscil_lab.training.network import Batch, Network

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


def mixing_layer(encoder: Encoder) -> nn.Module:
    """A ResNet's second stage, as published; of any other network, the block at its middle."""
    if hasattr(encoder.network, "layer2") and hasattr(encoder.network, "layer3"):
        return encoder.network.get_submodule("layer2")
    if not (blocks := list(encoder.blocks().values())):
        raise FscilError(f"FACT mixes a block's outputs, and {encoder.backbone} has no block.")
    return blocks[(len(blocks) - 1) // 2]


class FACT(OwnHead, Method):
    """FACT: Forward Compatible Training (Zhou et al., arXiv 2203.06953).

    It reserves room for the classes to come with virtual prototypes, and rehearses their arrival
    with mixtures of two base images.
    """

    name = "fact"
    title = "FACT"
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        *usual_recipe(epochs=600, batch_size=256, schedule="cosine"),
        Preset("paper", auto_augment="cifar10", auto_augment_probability=1),
        Preset("paper", on="miniimagenet cub200", auto_augment="imagenet", cutout=0),
        Preset("paper", on="miniimagenet cub200", lambda_virtual=0.01),
        Preset("paper", on="miniimagenet", epochs=1000, batch_size=128, virtual_from=0.15),
        Preset("paper", on="cub200", epochs=400, lr=0.005, virtual_classes=100, mix_alpha=2),
        Preset("paper", on="cub200", **steps_at(*range(50, 301, 50), decay=0.25)),
        Preset("smoke quick fast best", cutout=0),
    )

    virtual_classes: Size = 40
    """The virtual prototypes."""
    lambda_virtual: Weight = 0.001
    """The weight of the three losses that involve them."""
    virtual_from: Fraction = 0
    """The share of the epochs that pass before those losses start."""
    mix_alpha: Positive = 0.5
    """A mixture's weight is drawn from Beta(α, α)."""
    cutout: Fraction = 0.5
    """The edge of the square that is greyed out, as a share of the image's."""
    eta: Fraction = 0.1
    """The weight of the virtual prototypes' vote in later sessions."""
    voters: Count = 40
    """How many of the virtual prototypes nearest to a query take part in that vote; 0 for all."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        mixing_layer(encoder)  # found by a forward pass, which a step should not have to take
        shape = encoder.width, classes, self.virtual_classes
        return Network(encoder, classifier=ReservingClassifier(*shape, self.logit_scale))

    def augment(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        view = super().augment(images, aspects, generator)
        return cutout(view, round(self.cutout * self.image_size), generator)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> FACTBatch:
        partners = torch.randperm(len(labels)).to(labels.device)
        started = epoch >= round(self.virtual_from * self.epochs)
        differ = (labels != labels[partners]) & started
        weight = torch.distributions.Beta(self.mix_alpha, self.mix_alpha).sample().item()

        def append_mixtures(stage: nn.Module, inputs: Any, maps: Tensor) -> Tensor:
            return torch.cat([maps, weight * maps[differ] + (1 - weight) * maps[partners[differ]]])

        with mixing_layer(network.encoder).register_forward_hook(append_mixtures):
            features, mixtures = network.encoder(views[:, 0]).tensor_split([len(labels)])
        return FACTBatch(features[None], labels, epoch, network, mixtures)

    def losses(self, batch: FACTBatch) -> dict[str, Tensor]:
        classifier, labels = batch.network.classifier, batch.labels
        real, mixed = classifier(batch.features[0]), classifier(batch.mixtures)
        base = classifier.classes
        open_to_it = real[:, base:].masked_fill(~classifier.allowed[labels], EXCLUDED)
        reserved = base + open_to_it.argmax(1)
        virtual, known = base + mixed[:, base:].argmax(1), mixed[:, :base].argmax(1)
        weight = self.lambda_virtual * bool(batch.epoch >= round(self.virtual_from * self.epochs))
        return {
            "ce": towards(real[:, :base], labels),
            "reserve": weight * towards(real, reserved, without=labels),  # L₂
            "forecast": weight * towards(mixed, virtual),  # L₃
            "recall": weight * towards(mixed, known, without=virtual),  # L₄
        }

    def own_head(self, network: Network, protocol: Protocol) -> Head:
        return FACTHead(network=network, eta=self.eta, voters=self.voters)


class FACTHead(TrainedHead):
    name = "virtual prototypes"

    eta: Fraction = 0.1
    """As FACT's."""
    voters: Count = 40
    """As FACT's."""

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        classifier, means = self.network.classifier, prototypes(base, shots)
        direct = (classifier.scale * fused_cosine(queries, means)).softmax(1)
        if not len(shots):
            return direct
        virtual = classifier.weight[classifier.classes :, None]
        nearness = fused_cosine(queries, virtual)
        if 0 < self.voters < len(virtual):
            nearness = nearness * (nearness >= nearness.topk(self.voters).values[:, -1:])
        via_virtual = nearness @ fused_cosine(virtual, means)
        return (1 - self.eta) * direct + self.eta * via_virtual.softmax(1)
