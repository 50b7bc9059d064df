"""What a head may know of session 0: statistics of the base classes' training features."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor


def joined(features: Tensor) -> Tensor:
    """(..., M, d) -> (..., M·d) of unit length. A dot product of two is their mean cosine."""
    return F.normalize(features, dim=-1).flatten(-2) / features.shape[-2] ** 0.5


def signed_root(features: Tensor) -> Tensor:
    """The square root, which makes features more Gaussian; signed, as a ViT's can be negative."""
    return features.sign() * features.abs().sqrt()


@dataclass
class Coordinates:
    """An origin and axes for joined features, as a head derives them from the base classes."""

    centre: Tensor
    axes: Tensor
    """(D, D)"""
    _held: tuple[Tensor, Tensor] | None = field(default=None, init=False, repr=False)

    def of(self, features: Tensor) -> Tensor:
        if self._held and features is self._held[0]:
            return self._held[1]
        return (joined(features) - self.centre) @ self.axes

    def hold(self, features: Tensor) -> None:
        """Keep the coordinates of this very tensor. Of wide features, they are most of the work."""
        self._held = features, self.of(features)


class BaseClasses:
    """What a head is given of session 0. Each statistic is computed when first asked for.

    Attributes:
        labels: (N,) of the base training images; `counts` (C,) are their numbers.
        classes: the C base classes' names.
        new_classes: the other names, in order of arrival: `shots[i]` shows `new_classes[i]`.
    """

    def __init__(
        self,
        load: Callable[[], Tensor],
        labels: Tensor,
        known: Mapping[str, Tensor] | None = None,
        names: Sequence[str] = (),
    ) -> None:
        self._load, self.labels = load, labels
        self.counts = labels.bincount()
        self.classes, self.new_classes = names[: len(self.counts)], names[len(self.counts) :]
        vars(self).update(known or {})

    @cached_property
    def features(self) -> Tensor:
        """(N, M, d) of every base training image; `labels` are theirs. Needs the images."""
        return self._load()

    def _class_means(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(self.counts), *values.shape[1:]).index_add(
            0, self.labels, values
        )
        return sums / self.counts.view(-1, *[1] * (values.dim() - 1))

    @cached_property
    def means(self) -> Tensor:
        """(C, M, d): the prototypes w_{c,m} of MoTiC's Eq. 3, means of unnormalised features."""
        return self._class_means(self.features)

    @cached_property
    def joined_means(self) -> Tensor:
        """(C, M·d): class means of the `joined` features."""
        return self._class_means(joined(self.features))

    @cached_property
    def covariance(self) -> Tensor:
        """(M·d, M·d): the pooled within-class covariance of the `joined` features."""
        residuals = joined(self.features) - self.joined_means[self.labels]
        return residuals.T @ residuals / max(1, len(residuals) - len(self.counts))

    def root_factors(self) -> Iterator[Tensor]:
        """For each class, F (M, rank, d) with FᵀF its covariance of `signed_root` features."""
        if (recorded := vars(self).get("root_covariances")) is not None:
            values, vectors = torch.linalg.eigh(recorded)
            yield from (vectors * values.clamp(min=0).sqrt()[..., None, :]).mT
            return
        for rows in self.labels.argsort(stable=True).split(self.counts.tolist()):
            yield covariance_factor(signed_root(self.features[rows]))


def covariance_factor(features: Tensor) -> Tensor:
    """(N, M, d) -> F (M, at most min(N, d), d), with FᵀF the unbiased covariance; 0 for N = 1."""
    residuals = (features - features.mean(0)).transpose(0, 1) / max(1, len(features) - 1) ** 0.5
    return (
        torch.linalg.qr(residuals, mode="r").R if len(features) > features.shape[-1] else residuals
    )
