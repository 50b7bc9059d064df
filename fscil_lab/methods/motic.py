"""MoTiC: Momentum Tightness and Contrast (arXiv 2509.19664). motic_losses.py has Eqs 8 to 12.

A step has B images, V views of each and M rotations, so N = B·M rows in each view. Row i·M + m is
image i under rotation m, and has the virtual label y_i·M + m.
"""

from typing import Annotated, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from fscil_lab.config import Fraction, Positive, Weight
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.methods.method import Method
from fscil_lab.methods.momentum import KeyQueue, QueueBatch, advance, encode_keys, momentum_network
from fscil_lab.methods.motic_losses import momentum_tightness, self_supervised_contrast
from fscil_lab.methods.parts import CosineClassifier, Rotations, cross_entropy, mlp, virtual_labels
from fscil_lab.methods.presets import Preset, Settings
from fscil_lab.methods.shared_presets import LIKE_PLANTVILLAGE, OTHER_DATA
from fscil_lab.training.network import Network

# A queue shorter than an epoch's keys, or it would hold copies of the query's own image.
SMALL_DATA: Settings = {"temperature": 0.07, "queue_size": 1024, "key_momentum": 0.99}


class MoTiC(Method):
    """MoTiC: Momentum Tightness and Contrast (arXiv 2509.19664).

    It trains once, on the base classes, so that features are rich (L_ssc), classes lie close
    together (L_MoTi), and rotated images count as extra classes. The encoder is then frozen, and
    a class is the mean of its features.

    Example:
        >>> import fscil_lab as fl
        >>> run = fl.train("leaves", fl.MoTiC(lambda_moti=1.5), "smoke", progress=False)
        >>> list(run.curves)
        ['ce', 'ssc', 'moti']
    """

    name = "motic"
    title = "MoTiC"
    capturable = True
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        Preset("paper", on="miniimagenet", lambda_moti=1.5, temperature=0.03, rotations=4),
        Preset("paper", on="cub200", lambda_ssc=0.01, temperature=0.07),
        Preset("paper", on="miniimagenet cub200", queue_size=8192),
        Preset("paper", on=OTHER_DATA, **SMALL_DATA, lambda_moti=1.5, views=3),
        Preset("smoke quick fast best", form="paper", views=3),
        Preset("smoke quick", **SMALL_DATA, lambda_moti=1.0),
        Preset("fast best", on="cifar100", temperature=0.03, queue_size=4096, key_momentum=0.995),
        Preset("fast best", on=LIKE_PLANTVILLAGE, lambda_moti=1.0),
    )

    ssc: bool = True
    """Use L_ssc, the self-supervised contrast. This and the next three are Table 4's switches."""
    moti: bool = True
    """Use L_MoTi, which pulls different classes together."""
    projector: bool = False
    """Put an MLP between the encoder and those two losses."""
    virtual: bool = True
    """Count each rotation of a class as a class of its own."""
    lambda_ssc: Weight = 0.1
    """λ_ssc, the weight of L_ssc."""
    lambda_moti: Weight = 2.5
    """λ_MoTi, the weight of L_MoTi."""
    temperature: Positive = 0.01
    """τ_v, the temperature of L_ssc."""
    queue_size: Annotated[int, Field(ge=1, le=2**20)] = 65536
    """L, the keys that the queue holds."""
    key_momentum: Fraction = 0.999
    """μ: how much of itself the key encoder keeps in each step."""
    rotations: Rotations = 2
    """M, if `virtual` is on: 2 or 4."""
    form: Literal["released", "paper"] = "released"
    """`paper` is Algorithm 1 as printed, with one query. `released` is the authors' code, with
    `views` − 1 queries."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        """f; a copy of it as the key encoder f′; an empty queue Q; and C₀·M class weights."""
        encoder.rotations = self.rotations_used
        width, classes = encoder.width, classes * self.rotations_used
        classifier = CosineClassifier(width, classes, self.logit_scale)
        projector = mlp(width, width, width) if self.projector else nn.Identity()
        queue = KeyQueue(self.queue_size, width, classes)
        return momentum_network(encoder, classifier, projector, queue)

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """(B, V, M, 3, H, W); the last view is the key's."""
        return FORMS[self.form].draw_views(self, images, aspects, generator)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> QueueBatch:
        views = views.transpose(0, 1).flatten(1, 2)  # (V, N, 3, H, W)
        features, queries = FORMS[self.form].features_and_queries(network, views)
        keys = encode_keys(network, views[-1])  # k⁺ = n(f′(key view)), without gradient
        labels = virtual_labels(labels, self.rotations_used)
        return QueueBatch(features, labels, epoch, network, queries, keys, network.queue)

    def losses(self, batch: QueueBatch) -> dict[str, Tensor]:
        """Eq. 13: L = L_ce + λ_ssc·L_ssc + λ_MoTi·L_MoTi."""
        terms = {"ce": cross_entropy(batch.network.classifier(batch.features), batch.labels)}
        if self.ssc:
            terms["ssc"] = self.lambda_ssc * self_supervised_contrast(
                batch.queries, batch.keys, batch.queue.keys, batch.queue.filled, self.temperature
            )
        if self.moti:
            terms["moti"] = self.lambda_moti * FORMS[self.form].tightness(batch)
        return terms

    def after_step(self, batch: QueueBatch) -> None:
        """θ′ ← μθ′ + (1−μ)θ, and the batch's keys and labels replace the oldest in Q."""
        advance(batch, self.key_momentum)

    @property
    def rotations_used(self) -> int:
        """M: 1 if `virtual` is off."""
        return self.rotations if self.virtual else 1

    @property
    def label(self) -> str:
        switches = {"ssc": self.ssc, "MoTi": self.moti, "projector": self.projector}
        on = [name for name, value in (switches | {"virtual": self.virtual}).items() if value]
        if on == ["ssc", "MoTi", "virtual"]:
            return self.title
        parts = " + ".join(["CE", *on])
        return parts if self.title == "MoTiC" else f"{self.title}: {parts}"

    @model_validator(mode="after")
    def _has_a_query(self) -> Self:
        if self.form == "released" and self.views < 2 and "views" in self.model_fields_set:
            raise ValueError("the released form needs 2 or more views: queries, and a key")
        return self


class Printed:
    """Algorithm 1 as the paper prints it."""

    def draw_views(
        self, motic: MoTiC, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """Rotate, and then augment each rotated image into a query view and a key view."""
        rotations = motic.rotations_used
        rotated = rotate(images, rotations).flatten(0, 1)
        sideways = np.arange(0, 4, 4 // rotations) % 2 == 1
        aspects = np.where(sideways, 1 / aspects[:, None], aspects[:, None]).ravel()
        views = [motic.augment(rotated, aspects, generator) for _ in ("query", "key")]
        return torch.stack([view.unflatten(0, (-1, rotations)) for view in views], 1)

    def features_and_queries(self, network: Network, views: Tensor) -> tuple[Tensor, Tensor]:
        """The classifier sees the query view alone, and q = n(f(query view))."""
        features = network.encoder(views[0])[None]
        return features, F.normalize(network.projector(features[0]).float(), dim=-1)[None]

    def tightness(self, batch: QueueBatch) -> Tensor:
        """Eq. 12: against the batch's keys and all of Q, with a mean for each query."""
        sums, counts = batch.queue.class_sums(batch.keys, batch.labels, evict=False)
        return momentum_tightness(batch.queries, batch.labels, sums, counts, per_query=True)


class Released:
    """What the authors' code does, and so what their numbers come from."""

    def draw_views(
        self, motic: MoTiC, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """Augment three times, and then rotate: the M rotations of a view share its crop."""
        views = [motic.augment(images, aspects, generator) for _ in range(motic.views)]
        return rotate(torch.stack(views, 1), motic.rotations_used)

    def features_and_queries(self, network: Network, views: Tensor) -> tuple[Tensor, Tensor]:
        """The classifier sees every view, the key's included; all but that one are queries."""
        features = network.encoder(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        return features, F.normalize(network.projector(features[:-1]).float(), dim=-1)

    def tightness(self, batch: QueueBatch) -> Tensor:
        """Against Q once the batch's keys are in it, over all pairs, from the second epoch on."""
        sums, counts = batch.queue.class_sums(batch.keys, batch.labels, evict=True)
        tightness = momentum_tightness(batch.queries, batch.labels, sums, counts, per_query=False)
        return tightness * (batch.epoch >= 1)


FORMS: dict[str, Printed | Released] = {"paper": Printed(), "released": Released()}
