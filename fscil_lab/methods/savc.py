"""SAVC: Semantic-Aware Virtual Contrast (Song et al., arXiv 2304.00426).

Virtual classes and a queue as in MoTiC, but its contrast uses the labels and pushes classes apart.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Count, Fraction, Positive, Size, Weight
from fscil_lab.data import crops
from fscil_lab.data.augment import jitter_or_grey
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.momentum import KeyQueue, QueueBatch, advance, encode_keys, momentum_network
from fscil_lab.methods.parts import EXCLUDED, CosineClassifier, mlp, virtual_labels
from fscil_lab.training.recipe import Network

LOCAL_AREA, LOCAL_SIDE = (0.2, 0.7), 18 / 32


def supervised_contrast(batch: QueueBatch, temperature: float) -> Tensor:
    """For each query view, the mean of ℓ = mean_p ln(1 + Σ_n e^{s_n − s_p}), with s = q·k/τ.

    Positives p are the query's own key and the queue's keys of its label; n are the other keys.
    """
    queue, scaled = batch.queue, batch.queries / temperature
    own, queued = (scaled * batch.keys).sum(-1, keepdim=True), scaled @ queue.keys.T
    same = batch.labels[:, None] == queue.labels
    negatives = queued.masked_fill(same | ~queue.filled, EXCLUDED).logsumexp(-1, keepdim=True)
    total = F.softplus(negatives - own)[..., 0] + (F.softplus(negatives - queued) * same).sum(-1)
    return (total / (1 + same.sum(-1))).mean(1)


class SAVC(Method):
    name = "savc"
    title = "SAVC"
    capturable = True

    lambda_global: Weight = 0.2
    lambda_local: Weight = 0.8
    local_crops: Count = 4
    temperature: Positive = 0.07
    queue_size: Size = 8192
    key_momentum: Fraction = 0.995
    projection_width: Size = 32
    rotations: Size = 2
    colour_jitter: bool = True

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        own = {"epochs": 600, "batch_size": 128, "schedule": "cosine"}
        return presets.rival_recipe(dataset, own | {"crop": "resized", "crop_area": 0.9})

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"queue_size": 1024, "key_momentum": 0.99, "local_crops": 1, "colour_jitter": False}

    @property
    def turns(self) -> int:
        return self.rotations

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        width, classes = encoder.width, classes * self.turns
        classifier = CosineClassifier(width, classes, self.scale)
        queue = KeyQueue(self.queue_size, self.projection_width, classes)
        return momentum_network(
            encoder, classifier, mlp(width, width, self.projection_width), queue
        )

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """(B, 2 + local crops, M, 3, H, W): query, key, and the small crops, each in a corner.

        A crop of a fifth of the image or more always overlaps a global one of nine tenths.
        """
        views = [self.augment(images, aspects, generator) for _ in range(2)]
        side = round(LOCAL_SIDE * self.image_size)
        for _ in range(self.local_crops):
            boxes = crops.resized_boxes(aspects, images.shape[-1], LOCAL_AREA, 4 / 3, generator)
            views.append(crops.crop(images, boxes, generator.random(len(images)) < 0.5, side))
        if self.colour_jitter:
            views = [jitter_or_grey(view, generator) for view in views]
        views = [
            F.pad(rotate(v, self.turns), (0, self.image_size - v.shape[-1]) * 2) for v in views
        ]
        return torch.stack(views, 1)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> QueueBatch:
        views, side = views.transpose(0, 1).flatten(1, 2), round(LOCAL_SIDE * self.image_size)
        encoded = [network.encoder(views[0])]
        if self.local_crops:
            encoded.append(network.encoder(views[2:, ..., :side, :side].flatten(0, 1)))
        features = torch.cat(encoded).unflatten(0, (-1, views.shape[1]))
        queries = F.normalize(network.projector(features).float(), dim=-1)
        keys, labels = encode_keys(network, views[1]), virtual_labels(labels, self.turns)
        return QueueBatch(features[:1], labels, epoch, network, queries, keys, network.queue)

    def losses(self, batch: QueueBatch) -> dict[str, Tensor]:
        contrast = supervised_contrast(batch, self.temperature)
        local = {"local": self.lambda_local * contrast[1:].mean()} if self.local_crops else {}
        return super().losses(batch) | {"global": self.lambda_global * contrast[0]} | local

    def after_step(self, batch: QueueBatch) -> None:
        advance(batch, self.key_momentum)
