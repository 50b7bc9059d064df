"""SPPR: Self-Promoted Prototype Refinement (Zhu et al., arXiv 2107.08918)."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.config import Fraction, Size
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.encoders import Encoder
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.heads.head import Head, TrainedHead
from fscil_lab.methods.episodes import draw_episodes, episode_shape
from fscil_lab.methods.interfaces import Episodic, OwnHead
from fscil_lab.methods.method import Method
from fscil_lab.methods.presets import Preset, sizes
from fscil_lab.methods.shared_presets import usual_recipe
from fscil_lab.training.network import Batch, Network

HIDDEN, BLOCK = 64, 2**14  # the score's width; (query, class) pairs scored at a time
ATTENTION_DROPOUT = 0.1


class Relation(nn.Module):
    """The learnt prototypes, the layer that refines them, and the learnt score, as released."""

    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(self.first_prototypes(classes, width))
        self.attention = self.attention_layer(width)
        self.first = nn.Linear(2 * width, HIDDEN)
        activation = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
        self.rest = nn.Sequential(
            *(nn.BatchNorm1d(HIDDEN), activation, nn.Linear(HIDDEN, HIDDEN)),
            *(nn.BatchNorm1d(HIDDEN), nn.ReLU(), nn.Dropout(dropout), nn.Linear(HIDDEN, 1)),
        )

    def first_prototypes(self, classes: int, width: int) -> Tensor:
        return torch.zeros(classes, width)

    def attention_layer(self, width: int) -> nn.Module:
        return nn.MultiheadAttention(width, num_heads=1, dropout=ATTENTION_DROPOUT, bias=False)

    def attend(self, prototypes: Tensor, kept: Tensor) -> Tensor:
        context = torch.cat([prototypes, kept])
        return self.attention(prototypes, context, context, need_weights=False)[0]

    def refine(self, prototypes: Tensor, kept: Tensor) -> Tensor:
        """Residual attention over all prototypes (C, d), which also sees the kept ones."""
        change = self.attend(prototypes, kept)
        return prototypes + F.dropout(change, ATTENTION_DROPOUT, self.training)

    def of_session(self, new: Tensor, ways: int) -> Tensor:
        """Every class's prototype, from the new classes' means. The base ones are the kept ones."""
        if not len(new):
            return self.prototypes
        return self.refine(torch.cat([self.prototypes, new]), kept=self.prototypes)

    def forward(self, features: Tensor, prototypes: Tensor) -> Tensor:
        """An MLP on [n(f); n(w)] for every pair: (Q, d), (C, d) -> (Q, C)."""
        of_features, of_prototypes = self.first.weight.chunk(2, 1)  # its first layer is a sum
        left = F.linear(F.normalize(features, dim=1), of_features, self.first.bias)
        pairs = left[:, None] + F.linear(F.normalize(prototypes, dim=1), of_prototypes)
        return self.rest(pairs.flatten(0, 1)).view(len(features), -1)


class NormalisedRelation(Relation):
    """Ours, for short runs: random unit prototypes, normalised before attention, less dropout."""

    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__(width, classes, dropout)
        self.rest[1] = nn.ReLU()

    def first_prototypes(self, classes: int, width: int) -> Tensor:
        return F.normalize(torch.randn(classes, width), dim=1)

    def attention_layer(self, width: int) -> nn.Module:
        return nn.MultiheadAttention(width, num_heads=1)

    def refine(self, prototypes: Tensor, kept: Tensor) -> Tensor:
        prototypes = F.normalize(prototypes, dim=1)
        return prototypes + self.attend(prototypes, F.normalize(kept, dim=1))

    def of_session(self, new: Tensor, ways: int) -> Tensor:
        """Refined in session 0 too, as in training. All but the latest session's are kept."""
        every = torch.cat([self.prototypes, new])
        return self.refine(every, kept=every[:-ways] if len(new) else every)


class SPPR(Episodic, OwnHead, Method):
    """SPPR: Self-Promoted Prototype Refinement (Zhu et al., arXiv 2107.08918).

    Training rehearses the arrival of classes: a few learnt prototypes are swapped for few-shot
    means, attention refines the whole set, and a learnt score must still classify a batch.
    """

    name = "sppr"
    title = "SPPR"
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        *usual_recipe(epochs=56, batch_size=128, schedule="cosine", momentum=0, nesterov=False),
        Preset("paper", backbone="resnet18"),
        Preset("paper", on="cifar100", **sizes(224, 32, 224)),
        Preset("paper", on="leaves", **sizes(224, 48, 224)),
        Preset("paper", on="miniimagenet", epochs=68, **sizes(224, 256, 256)),
        Preset("paper", on="cub200", epochs=70, task_ways=10),
        Preset("paper", on="cotton soy", task_shots=3),
        Preset("smoke quick fast best", refinement="normalised", tasks=1, dropout=0.1, lr=0.03),
        Preset("smoke quick fast best", task_ways=5, task_shots=5),
    )

    tasks: Size = 3
    """The pseudo-tasks in each step."""
    task_ways: Size = 5
    """The prototypes that each swaps."""
    task_shots: Size = 5
    """The images whose mean replaces one."""
    dropout: Fraction = 0.5
    """In the learnt score."""
    refinement: Literal["released", "normalised"] = "released"
    """As the authors' code has it; or ours, with unit-length prototypes, for short runs."""

    def sized_for(self, labels: np.ndarray) -> Self:
        ways, shots = episode_shape(labels, self.task_ways, self.task_shots)
        return self.replace(task_ways=ways, task_shots=shots)

    def batches(self, labels: np.ndarray, generator: np.random.Generator) -> Sequence[np.ndarray]:
        """Each step's support images for its pseudo-tasks, and then an ordinary batch."""
        plain, shape = Method.batches(self, labels, generator), (self.task_ways, self.task_shots)
        tasks = draw_episodes(labels, len(plain) * self.tasks, *shape, generator)
        return list(map(np.append, tasks.reshape(len(plain), -1), plain))

    def build(self, encoder: Encoder, classes: int) -> Network:
        kind = Relation if self.refinement == "released" else NormalisedRelation
        return Network(encoder, relation=kind(encoder.width, classes, self.dropout))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        relation, shape = batch.network.relation, (self.tasks, self.task_ways, self.task_shots)
        support, features = int(np.prod(shape)), batch.features[0]
        means = features[:support].unflatten(0, shape).mean(2)
        swapped = batch.labels[:support].view(shape)[..., 0]
        every_class, terms = torch.arange(len(relation.prototypes), device=swapped.device), []
        for task_means, classes in zip(means, swapped, strict=True):
            mixed = relation.prototypes.index_copy(0, classes, task_means)
            kept = relation.prototypes[~torch.isin(every_class, classes)]
            scores = relation(features[support:], relation.refine(mixed, kept))
            terms.append(F.cross_entropy(scores, batch.labels[support:]))
        return {"ce": torch.stack(terms).mean()}

    def own_head(self, network: Network, protocol: Protocol) -> Head:
        return SPPRHead(network=network, ways=protocol.ways)


class SPPRHead(TrainedHead):
    name = "learnt relation"

    ways: Size
    """The classes of a later session."""

    def scores(self, base: BaseClasses, shots: Tensor, queries: Tensor) -> Tensor:
        relation = self.network.relation
        # Each session refines once, from the unrefined prototypes, as training does.
        prototypes = relation.of_session(shots[:, :, 0].mean(1), self.ways)
        blocks = queries[:, 0].split(max(1, BLOCK // len(prototypes)))
        return torch.cat([relation(block, prototypes) for block in blocks])
