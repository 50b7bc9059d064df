"""SAVC: Semantic-Aware Virtual Contrast (Song et al., arXiv 2304.00426)."""

from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscil_lab.config import Fraction, FromCommas, Positive, Share, Size, Weight
from fscil_lab.encoders import Encoder, virtual_images
from fscil_lab.images import crops
from fscil_lab.images.augment import jitter_or_grey
from fscil_lab.methods.method import Method
from fscil_lab.methods.momentum import KeyQueue, QueueBatch, advance, encode_keys, momentum_network
from fscil_lab.methods.parts import EXCLUDED, CosineClassifier, Rotations, mlp, virtual_labels
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at, usual_recipe
from fscil_lab.training.network import Network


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
    """SAVC: Semantic-Aware Virtual Contrast (Song et al., arXiv 2304.00426).

    It has virtual classes and a queue as MoTiC does, but its contrast uses the labels, and pushes
    classes apart.
    """

    name = "savc"
    title = "SAVC"
    capturable = True
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        *usual_recipe(epochs=600, batch_size=128, schedule="cosine"),
        Preset("paper", on="miniimagenet cub200", epochs=120, projection_width=128),
        Preset("paper", on="miniimagenet cub200", key_momentum=0.999, global_area=0.2),
        Preset("paper", on="miniimagenet cub200", local_area=(0.05, 0.14)),
        Preset("paper", on="miniimagenet", **steps_at(40, 70, 100), local_size=50 / 84),
        Preset("paper", on="miniimagenet", rotations=4, permute_colours=True),
        Preset("paper", on="cub200", **steps_at(60, 80, 100), lr=0.002, local_size=96 / 224),
        Preset(
            "smoke quick fast best", local_crops=1, colour_jitter=False, classifier_view="query"
        ),
        Preset("smoke quick fast best", queue_size=1024, key_momentum=0.99, projection_width=32),
        Preset("smoke quick fast best", rotations=2, permute_colours=False),
        Preset("smoke quick fast best", local_area=(0.2, 0.7), local_size=18 / 32),
    )

    lambda_global: Weight = 0.2
    """The weight of the contrast of the global crop."""
    lambda_local: Weight = 0.8
    """The weight of the contrast of the local crops."""
    classifier_view: Literal["separate", "query"] = "separate"
    """Cross-entropy has a plainly augmented view of its own, as published; or it shares the
    query's, which is then augmented by `crop` and saves a pass."""
    global_area: Share = 0.9
    """The smallest share of an image that the query and the key keep, beside a separate view."""
    local_crops: Annotated[int, Field(ge=0, le=64)] = 4
    """The small crops of each image."""
    local_area: Annotated[tuple[Share, Share], FromCommas] = (0.2, 0.7)
    """The least and the most of an image that one keeps."""
    local_size: Share = 18 / 32
    """Its size, as a share of `image_size`."""
    temperature: Positive = 0.07
    """τ of the contrast."""
    queue_size: Annotated[int, Field(ge=1, le=2**20)] = 8192
    """The keys that the queue holds."""
    key_momentum: Fraction = 0.995
    """How much of itself the key encoder keeps in each step."""
    projection_width: Size = 32
    """Of the MLP's output, on which the contrast is taken."""
    rotations: Rotations = 2
    """The rotations that count as virtual classes."""
    permute_colours: bool = False
    """Count each rotation in three orders of the colour channels."""
    colour_jitter: bool = True
    """Jitter or grey the crops of the contrast."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        encoder.rotations, encoder.colour_orders = self.rotations, 3 if self.permute_colours else 1
        width, classes = encoder.width, classes * encoder.copies
        classifier = CosineClassifier(width, classes, self.logit_scale)
        projector = mlp(width, width, self.projection_width)
        queue = KeyQueue(self.queue_size, self.projection_width, classes)
        return momentum_network(encoder, classifier, projector, queue)

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """(B, V, M, 3, H, W): query, key, the small crops in a corner, and any separate view."""
        count, stored = len(images), images.shape[-1]

        def boxes(area: tuple[float, float]) -> np.ndarray:
            return crops.resized_boxes(aspects, stored, area, 4 / 3, generator)

        def cut(where: np.ndarray, size: int) -> Tensor:
            return crops.crop(images, where, generator.random(count) < 0.5, size)

        small = round(self.local_size * self.image_size)
        if self.classifier_view == "separate":
            query, key = (boxes((self.global_area, 1)) for _ in range(2))
            views = [cut(query, self.image_size), cut(key, self.image_size)]
            for _ in range(self.local_crops):
                views.append(cut(crops.centred_within(boxes(self.local_area), key, stored), small))
        else:
            views = [self.augment(images, aspects, generator) for _ in range(2)]
            views += [cut(boxes(self.local_area), small) for _ in range(self.local_crops)]
        if self.colour_jitter:
            views = [jitter_or_grey(view, generator) for view in views]
        if self.classifier_view == "separate":
            views.append(self.augment(images, aspects, generator))
        views = [virtual_images(v, self.rotations, 3 if self.permute_colours else 1) for v in views]
        return torch.stack([F.pad(v, (0, self.image_size - v.shape[-1]) * 2) for v in views], 1)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> QueueBatch:
        views, encoder = views.transpose(0, 1).flatten(1, 2), network.encoder
        encoded, small = [encoder(views[0])], round(self.local_size * views.shape[-1])
        if self.local_crops:
            encoded.append(
                encoder(views[2 : 2 + self.local_crops, ..., :small, :small].flatten(0, 1))
            )
        contrasted = torch.cat(encoded).unflatten(0, (-1, views.shape[1]))
        queries = F.normalize(network.projector(contrasted).float(), dim=-1)
        separate = self.classifier_view == "separate"
        features = encoder(views[-1])[None] if separate else contrasted[:1]
        keys, labels = encode_keys(network, views[1]), virtual_labels(labels, encoder.copies)
        return QueueBatch(features, labels, epoch, network, queries, keys, network.queue)

    def losses(self, batch: QueueBatch) -> dict[str, Tensor]:
        contrast = supervised_contrast(batch, self.temperature)
        local = {"local": self.lambda_local * contrast[1:].mean()} if self.local_crops else {}
        return super().losses(batch) | {"global": self.lambda_global * contrast[0]} | local

    def after_step(self, batch: QueueBatch) -> None:
        advance(batch, self.key_momentum)
