"""SPPR: Self-Promoted Prototype Refinement (Zhu et al., arXiv 2107.08918).

Training rehearses the arrival of classes: a few learnt prototypes are swapped for few-shot means,
attention refines the whole set, and a learnt score must still classify an ordinary batch.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Fraction, Size
from fscil_lab.encoders import Encoder
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.features import Features
from fscil_lab.heads.head import TrainedHead
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.methods import presets
from fscil_lab.methods.episodes import draw_episodes, episode_shape
from fscil_lab.methods.method import Method
from fscil_lab.training.recipe import Batch, Network, Recipe
from fscil_lab.training.trainer import Trainer

HIDDEN, BLOCK = 64, 2**14  # the score's width; (query, class) pairs scored at a time


class Relation(nn.Module):
    """The learnt prototypes, the layer that refines them, and the learnt score."""

    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(F.normalize(torch.randn(classes, width), dim=1))
        self.attention = nn.MultiheadAttention(width, num_heads=1)
        self.first = nn.Linear(2 * width, HIDDEN)
        self.rest = nn.Sequential(
            *(nn.BatchNorm1d(HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN)),
            *(nn.BatchNorm1d(HIDDEN), nn.ReLU(), nn.Dropout(dropout), nn.Linear(HIDDEN, 1)),
        )

    def refine(self, prototypes: Tensor, kept: Tensor) -> Tensor:
        """Residual attention over all prototypes (C, d), which also sees the kept ones."""
        prototypes = F.normalize(prototypes, dim=1)
        context = torch.cat([prototypes, F.normalize(kept, dim=1)])
        return prototypes + self.attention(prototypes, context, context, need_weights=False)[0]

    def forward(self, features: Tensor, prototypes: Tensor) -> Tensor:
        """An MLP on [n(f); n(w)] for every pair: (Q, d), (C, d) -> (Q, C)."""
        of_features, of_prototypes = self.first.weight.chunk(2, 1)  # its first layer is a sum
        left = F.linear(F.normalize(features, dim=1), of_features, self.first.bias)
        pairs = left[:, None] + F.linear(F.normalize(prototypes, dim=1), of_prototypes)
        return self.rest(pairs.flatten(0, 1)).view(len(features), -1)


class SPPR(Method):
    name = "sppr"
    title = "SPPR"

    tasks: Size = 3
    task_ways: Size = 5
    task_shots: Size = 5
    dropout: Fraction = 0.5

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        own = {"epochs": 56, "batch_size": 128, "schedule": "cosine", "backbone": "resnet18"}
        return presets.rival_recipe(dataset, own)

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"tasks": 1, "dropout": 0.1, "lr": 0.03}

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        return Network(encoder, relation=Relation(encoder.width, classes, self.dropout))

    def recipe(self, labels: np.ndarray) -> Recipe:
        ways, shots = episode_shape(labels, self.task_ways, self.task_shots)
        return self.replace(task_ways=ways, task_shots=shots)

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Each step's support images for its pseudo-tasks, and then an ordinary batch."""
        plain = super().batches(labels, generator)
        tasks = draw_episodes(
            labels, len(plain) * self.tasks, self.task_ways, self.task_shots, generator
        )
        return np.hstack([tasks.reshape(len(plain), -1), plain])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        relation, shape = batch.network.relation, (self.tasks, self.task_ways, self.task_shots)
        support, features = int(np.prod(shape)), batch.features[0]
        means, swapped = (
            features[:support].unflatten(0, shape).mean(2),
            batch.labels[:support].view(shape),
        )
        terms = []
        for task_means, classes in zip(means, swapped[..., 0], strict=True):
            kept = ~torch.isin(
                torch.arange(len(relation.prototypes), device=classes.device), classes
            )
            mixed = relation.prototypes.index_copy(0, classes, task_means)
            scores = relation(features[support:], relation.refine(mixed, relation.prototypes[kept]))
            terms.append(F.cross_entropy(scores, batch.labels[support:]))
        return {"ce": torch.stack(terms).mean()}

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        return FrozenLearner(
            features, SPPRHead(network=network, ways=features.benchmark.protocol.ways)
        )


class SPPRHead(TrainedHead):
    name = "learnt relation"

    ways: Size

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        relation = self.network.relation
        # Refined once, as in training. Refining each session's refined set again would drift.
        every = torch.cat([relation.prototypes, shots[:, :, 0].mean(1)])
        prototypes = relation.refine(every, kept=every[: -self.ways] if len(shots) else every)
        blocks = queries[:, 0].split(max(1, BLOCK // len(prototypes)))
        return torch.cat([relation(block, prototypes) for block in blocks])
