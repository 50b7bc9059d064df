"""Momentum contrast (He et al., 2020): a slowly following key encoder, and a queue of its keys."""

from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError
from fscil_lab.methods.parts import frozen
from fscil_lab.training.network import Batch, Network, training_only


class KeyQueue(nn.Module):
    """Q: the latest L unit-length `keys` (L, d) and their `labels` (L,).

    A slot that has not been written yet has the label `classes`, and counts nowhere.
    """

    keys: Tensor
    labels: Tensor
    pointer: Tensor

    def __init__(self, length: int, width: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("keys", torch.zeros(length, width))
        self.register_buffer("labels", torch.full((length,), classes))
        self.register_buffer("pointer", torch.zeros((), dtype=torch.int64))

    @property
    def filled(self) -> Tensor:
        return self.labels < self.classes

    def oldest(self, count: int) -> Tensor:
        """The slots that the next `count` keys will take, wrapping round the end."""
        if count > len(self.keys):
            raise FscilError(
                f"queue_size is {len(self.keys)}, but one batch brings {count} keys. Make the "
                "queue at least that long."
            )
        return (self.pointer + torch.arange(count, device=self.keys.device)) % len(self.keys)

    def push(self, keys: Tensor, labels: Tensor) -> None:
        slots = self.oldest(len(keys))
        self.keys.index_copy_(0, slots, keys)
        self.labels.index_copy_(0, slots, labels)
        self.pointer.add_(len(keys)).remainder_(len(self.keys))

    def class_sums(self, keys: Tensor, labels: Tensor, evict: bool) -> tuple[Tensor, Tensor]:
        """Sum (classes, d) and count (classes,) of each label's keys, a batch's included.

        With `evict`, the keys that this batch is about to overwrite are left out.
        """
        queued = self.labels
        if evict:
            queued = queued.index_fill(0, self.oldest(len(keys)), self.classes)
        sums = keys.new_zeros(self.classes + 1, keys.shape[1])
        counts = keys.new_zeros(self.classes + 1)
        for some_keys, their_labels in ((self.keys, queued), (keys, labels)):
            sums = sums.index_add(0, their_labels, some_keys)
            counts = counts.index_add(0, their_labels, keys.new_ones(len(some_keys)))
        return sums[:-1], counts[:-1]


@dataclass
class QueueBatch(Batch):
    """N = B·M rows: row i·M + m is image i under rotation m, and has the label y_i·M + m."""

    queries: Tensor
    """(query views, N, d), of unit length."""
    keys: Tensor
    """(N, d), of unit length, without gradient."""
    queue: KeyQueue
    """As it was before this batch."""


def momentum_network(
    encoder: Encoder, classifier: nn.Module, projector: nn.Module, queue: KeyQueue
) -> Network:
    """The key encoder f′ starts as a copy of f, and never gets a gradient."""
    return Network(
        encoder,
        classifier=classifier,
        projector=projector,
        key_encoder=training_only(frozen(deepcopy(encoder))),
        key_projector=training_only(frozen(deepcopy(projector))),
        queue=training_only(queue),
    )


def encode_keys(network: Network, images: Tensor) -> Tensor:
    with torch.no_grad():
        return F.normalize(network.key_projector(network.key_encoder(images)).float(), dim=-1)


def advance(batch: QueueBatch, momentum: float) -> None:
    """θ′ ← μθ′ + (1−μ)θ, and enqueue the keys. f′ keeps its own BatchNorm statistics."""
    network = batch.network
    followers = [*network.key_encoder.parameters(), *network.key_projector.parameters()]
    leaders = [*network.encoder.parameters(), *network.projector.parameters()]
    torch._foreach_lerp_(followers, leaders, 1 - momentum)
    batch.queue.push(batch.keys, batch.labels)
