"""CEC: Continually Evolved Classifiers (Zhang et al., arXiv 2104.03047)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Positive, Size
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.heads.head import Head, TrainedHead
from fscil_lab.heads.ncm import prototypes
from fscil_lab.methods.baseline import Baseline
from fscil_lab.methods.episodes import draw_episodes, episode_shape
from fscil_lab.methods.interfaces import Episodic, OwnHead, Stage, TwoStage
from fscil_lab.methods.method import Method
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import steps_at, usual_recipe
from fscil_lab.training.network import Batch, Network

BLOCK = 2**21  # values of adapted prototypes held at a time


class Evolve(nn.Module):
    """X′ = LayerNorm(X + Linear(softmax(XW_q(XW_k)ᵀ/√d)·XW_v)), X = [prototypes; one query]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, means: Tensor, queries: Tensor) -> Tensor:
        """means (C, d), queries (Q, d) -> cos(query′, prototype′), (Q, C)."""

        def project(x: Tensor) -> Tensor:
            q, k, v = self.qkv(x).chunk(3, -1)
            return torch.stack([x, q, k, self.out(v)])  # may come first: the weights sum to 1

        shared = project(means)[:, None].expand(-1, len(queries), -1, -1)
        x, q, k, v = torch.cat([shared, project(queries)[:, :, None]], 2)
        adapted = F.normalize(self.norm(x + F.scaled_dot_product_attention(q, k, v)), dim=-1)
        return (adapted[:, :-1] * adapted[:, -1:]).sum(-1)


class CEC(TwoStage, Episodic, OwnHead, Method):
    """CEC: Continually Evolved Classifiers (Zhang et al., arXiv 2104.03047).

    After the baseline's pre-training, an attention layer learns to adjust the prototypes to one
    another and to the query. It practises on episodes in which rotated base classes play the new
    ones. The `meta_*` settings and the five hooks are the episodes'; the other settings are the
    pre-training's.
    """

    name = "cec"
    title = "CEC"
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        *usual_recipe(epochs=100, **steps_at(60, 70)),
        Preset("paper", on="cifar100 miniimagenet cub200", batch_size=128),
        Preset("paper", on="miniimagenet", milestones=(40, 70), meta_encoder_lr=0.0002),
        Preset("paper", on="cub200", milestones=(30, 40, 60, 80), meta_encoder_lr=0.0002),
        Preset("paper", on="cub200", meta_queries=10),
        Preset("paper", on="cotton soy", meta_ways=5, meta_shots=3, meta_queries=2),
        Preset("smoke quick", meta_epochs=2, meta_episodes=30, meta_ways=15, meta_shots=1),
        Preset("smoke quick", meta_queries=5, meta_encoder_lr=0.002),
        Preset("smoke", meta_episodes=2),
    )

    meta_epochs: Count = 100
    """The epochs of episodes."""
    meta_episodes: Size = 50
    """The episodes in each."""
    meta_ways: Size = 15
    """The base classes in an episode. As many rotated copies play the new ones."""
    meta_shots: Size = 1
    """The support images of each class in an episode."""
    meta_queries: Size = 15
    """The query images of each."""
    meta_encoder_lr: Positive = 0.002
    """The encoder's learning rate in the episodes. It halves every 20 epochs."""
    meta_lr: Positive = 0.0002
    """The attention layer's, likewise."""

    def first_stage(self, seed: int) -> Stage:
        shared = {name: getattr(self, name) for name in Method.model_fields}
        return Stage(Baseline().replace(**shared | {"head": "ncm", "mirror": False}), seed)

    def take_over(self, network: Network, first: Network, last_terms: dict[str, float]) -> None:
        network.encoder.load_state_dict(first.encoder.state_dict())

    def second_stage(self) -> Self:
        return self.replace(
            epochs=self.meta_epochs if self.epochs else 0,
            optimizer="sgd",
            lr=self.meta_lr,
            encoder_lr=0 if self.encoder_lr == 0 else self.meta_encoder_lr,
            freeze_batchnorm=True,
            size_schedule=(),
            **steps_at(*range(20, self.meta_epochs, 20), decay=0.5),
        )

    def sized_for(self, labels: np.ndarray) -> Self:
        ways, images = episode_shape(labels, self.meta_ways, self.meta_shots + self.meta_queries)
        shots = min(self.meta_shots, images - 1)
        return self.replace(meta_ways=ways, meta_shots=shots, meta_queries=images - shots)

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> Sequence[np.ndarray]:
        images = self.meta_shots + self.meta_queries
        drawn = draw_episodes(labels, self.meta_episodes, self.meta_ways, images, generator)
        return list(drawn.reshape(self.meta_episodes, -1))

    def build(self, encoder: Encoder, classes: int) -> Network:
        return Network(encoder, evolve=Evolve(encoder.width))

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """A view, and its copy under the one rotation that its whole class draws."""
        view, each = self.augment(images, aspects, generator), self.meta_shots + self.meta_queries
        quarters = generator.integers(1, 4, -(-len(view) // each)).repeat(each)[: len(view)]
        return torch.stack([view, rotate(view, 4)[np.arange(len(view)), quarters]], 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classes = batch.features.reshape(2 * self.meta_ways, -1, batch.features.shape[-1])
        support, queries = classes.split([self.meta_shots, self.meta_queries], 1)
        cosines = batch.network.evolve(support.mean(1), queries.flatten(0, 1))
        labels = torch.arange(len(classes), device=cosines.device)
        logits = self.logit_scale * cosines
        return {"ce": F.cross_entropy(logits, labels.repeat_interleave(self.meta_queries))}

    def own_head(self, network: Network, protocol: Protocol) -> Head:
        return CECHead(network=network)


class CECHead(TrainedHead):
    name = "attention"

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        means = prototypes(base, shots)[:, 0]
        blocks = queries[:, 0].split(max(1, BLOCK // means.numel()))
        return torch.cat([self.network.evolve(means, block) for block in blocks])
