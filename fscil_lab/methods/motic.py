"""MoTiC: Momentum Tightness and Contrast (arXiv 2509.19664).

Train once, on the base classes, so that features are rich (L_ssc), classes lie close together
(L_MoTi), and turned images count as extra classes. Then freeze, and classify by class means.
"""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Fraction, Positive, Size, Weight
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.momentum import KeyQueue, QueueBatch, advance, encode_keys, momentum_network
from fscil_lab.methods.motic_losses import momentum_tightness, self_supervised_contrast
from fscil_lab.methods.parts import CosineClassifier, cross_entropy, mlp, virtual_labels
from fscil_lab.training.recipe import Network

# Where the released code departs from the defaults below, which are CIFAR-100's.
PAPER: dict[str, dict[str, Any]] = {
    "cifar100": {},
    "miniimagenet": {"lambda_moti": 1.5, "temperature": 0.03, "queue_size": 8192, "rotations": 4},
    "cub200": {"lambda_ssc": 0.01, "temperature": 0.07, "queue_size": 8192},
}
# Elsewhere: a queue shorter than an epoch's keys, or it would hold copies of the query's image.
SMALL_DATA = {"lambda_moti": 1.5, "temperature": 0.07, "queue_size": 1024, "key_momentum": 0.99}


class MoTiC(Method):
    name = "motic"
    title = "MoTiC"
    capturable = True

    # The four switches of Table 4.
    ssc: bool = True
    moti: bool = True
    projector: bool = False
    virtual: bool = True

    lambda_ssc: Weight = 0.1
    lambda_moti: Weight = 2.5
    temperature: Positive = 0.01
    """τ_v"""
    queue_size: Size = 65536
    key_momentum: Fraction = 0.999
    """μ"""
    rotations: Size = 2
    """M, if `virtual` is on: 2 or 4."""
    form: Literal["released", "paper"] = "released"
    """`released`: `views` − 1 queries and a key, CE on them all, L_MoTi from the second epoch.
    `paper`: Algorithm 1 as printed, with one query and one key and CE on the query."""
    views: Size = 3

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        return presets.motic_recipe(dataset) | PAPER.get(dataset, SMALL_DATA)

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return SMALL_DATA | {"form": "paper", "views": 3, "lambda_moti": 1.0}

    @classmethod
    def tuned(cls, preset: str) -> dict[str, Any]:
        return {"form": "paper"}

    def check(self) -> None:
        super().check()
        if self.form == "released" and self.views < 2:
            raise ValueError("the released form needs 2 or more views: queries, and a key")

    @property
    def turns(self) -> int:
        return self.rotations if self.virtual else 1

    @property
    def label(self) -> str:
        switches = {"ssc": self.ssc, "MoTi": self.moti, "projector": self.projector}
        on = [name for name, value in (switches | {"virtual": self.virtual}).items() if value]
        if on == ["ssc", "MoTi", "virtual"]:
            return self.title
        parts = " + ".join(["CE", *on])
        return parts if self.title == MoTiC.title else f"{self.title}: {parts}"

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        width, classes = encoder.width, classes * self.turns
        classifier = CosineClassifier(width, classes, self.scale)
        projector = mlp(width, width, width) if self.projector else nn.Identity()
        return momentum_network(
            encoder, classifier, projector, KeyQueue(self.queue_size, width, classes)
        )

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """(B, V, M, 3, H, W); the last view is the key's."""
        if self.form == "released":  # the M rotations share one crop
            return rotate(super().draw_views(images, aspects, generator), self.turns)
        turned = rotate(images, self.turns).flatten(0, 1)
        on_side = np.arange(0, 4, 4 // self.turns) % 2 == 1
        aspects = np.where(on_side, 1 / aspects[:, None], aspects[:, None]).ravel()
        views = [self.augment(turned, aspects, generator) for _ in ("query", "key")]
        return torch.stack([view.unflatten(0, (-1, self.turns)) for view in views], 1)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> QueueBatch:
        views = views.transpose(0, 1).flatten(1, 2)  # (V, N, 3, H, W)
        learnt = views if self.form == "released" else views[:-1]
        # One pass serves the classifier and the queries alike.
        features = network.encoder(learnt.flatten(0, 1)).unflatten(0, learnt.shape[:2])
        queries = F.normalize(network.projector(features[: len(views) - 1]).float(), dim=-1)
        keys = encode_keys(network, views[-1])
        labels = virtual_labels(labels, self.turns)
        return QueueBatch(features, labels, epoch, network, queries, keys, network.queue)

    def losses(self, batch: QueueBatch) -> dict[str, Tensor]:
        """Eq. 13: L = L_ce + λ_ssc·L_ssc + λ_MoTi·L_MoTi."""
        queue, released = batch.queue, self.form == "released"
        terms = {"ce": cross_entropy(batch.network.classifier(batch.features), batch.labels)}
        if self.ssc:
            terms["ssc"] = self.lambda_ssc * self_supervised_contrast(
                batch.queries, batch.keys, queue.keys, queue.filled, self.temperature
            )
        if self.moti:
            sums, counts = queue.class_sums(batch.keys, batch.labels, evict=released)
            tightness = momentum_tightness(batch.queries, batch.labels, sums, counts, not released)
            terms["moti"] = self.lambda_moti * tightness * (batch.epoch >= int(released))
        return terms

    def after_step(self, batch: QueueBatch) -> None:
        advance(batch, self.key_momentum)
