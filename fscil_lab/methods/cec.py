"""CEC: Continually Evolved Classifiers (Zhang et al., arXiv 2104.03047).

After ordinary pre-training, an attention layer learns to adjust the prototypes to one another and
to the query. It practises on episodes in which turned base classes play the new ones.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Count, Positive, Size
from fscil_lab.encoders import Encoder, rotate
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.features import Features
from fscil_lab.heads.head import TrainedHead
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.heads.ncm import prototypes
from fscil_lab.methods import presets
from fscil_lab.methods.baseline import Baseline
from fscil_lab.methods.episodes import draw_episodes, episode_shape
from fscil_lab.methods.method import Method
from fscil_lab.training.recipe import Batch, Network, Recipe
from fscil_lab.training.trainer import Trainer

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


class PseudoSessions(Recipe):
    """An episode: `ways` base classes of a support image and queries, and their turned copies."""

    frozen_statistics = True

    episodes: Size
    ways: Size
    images: Size
    scale: Positive

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        drawn = draw_episodes(labels, self.episodes, self.ways, self.images, generator)
        return drawn.reshape(self.episodes, -1)

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        view = self.augment(images, aspects, generator)
        turns = generator.integers(1, 4, len(view) // self.images).repeat(
            self.images
        )  # one a class
        return torch.stack([view, rotate(view, 4)[np.arange(len(view)), turns]], 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classes = batch.features.reshape(2 * self.ways, self.images, -1)
        cosines = batch.network.evolve(classes[:, 0], classes[:, 1:].flatten(0, 1))
        labels = torch.arange(2 * self.ways, device=cosines.device).repeat_interleave(
            self.images - 1
        )
        return {"ce": F.cross_entropy(self.scale * cosines, labels)}


class CEC(Method):
    """The shared settings are the pre-training's."""

    name = "cec"
    title = "CEC"

    meta_epochs: Count = 100
    meta_episodes: Size = 50
    meta_ways: Size = 15
    meta_queries: Size = 15
    meta_encoder_lr: Positive = 0.002
    meta_lr: Positive = 0.0002

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        own = {"epochs": 100, "schedule": "milestones", "milestones": (60, 70), "decay": 0.1}
        return presets.rival_recipe(dataset, own)

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {
            "meta_epochs": 2,
            "meta_episodes": 2 if preset == "smoke" else 30,
            "meta_queries": 5,
        }

    def earlier_stage(self, seed: int) -> tuple[Method, int]:
        return Baseline(**self.shared_settings()), seed

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        return Network(
            encoder if earlier is None else earlier.encoder, evolve=Evolve(encoder.width)
        )

    def recipe(self, labels: np.ndarray) -> Recipe:
        ways, images = episode_shape(labels, self.meta_ways, 1 + self.meta_queries)
        episodes = {
            "episodes": self.meta_episodes,
            "ways": ways,
            "images": images,
            "scale": self.scale,
        }
        rates = {"optimizer": "sgd", "lr": self.meta_lr, "encoder_lr": self.meta_encoder_lr}
        halving = {
            "schedule": "milestones",
            "milestones": range(20, self.meta_epochs, 20),
            "decay": 0.5,
        }
        settings: dict = (
            self.model_dump(include=set(Recipe.model_fields)) | episodes | rates | halving
        )
        settings["epochs"] = self.meta_epochs if self.epochs else 0
        return PseudoSessions(**settings)

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return FrozenLearner(features, CECHead(network=network))


class CECHead(TrainedHead):
    name = "attention"

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        means = prototypes(base, shots)[:, 0]
        blocks = queries[:, 0].split(max(1, BLOCK // means.numel()))
        return torch.cat([self.network.evolve(means, block) for block in blocks])
