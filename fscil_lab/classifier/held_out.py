"""Scores of the shots, each as if it had not been learnt. They stand in for a test set."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fscil_lab.classifier.file import Shots
from fscil_lab.features.base_classes import BaseClasses, joined
from fscil_lab.heads.head import Head
from fscil_lab.heads.lda import Whitened

FOLDS = 5
Scorer = Callable[[Tensor], Tensor]
"""Features (Q, M, d) -> scores (Q, C)."""


def as_base(classes: Sequence[Shots], names: Sequence[str] = ()) -> BaseClasses:
    features = torch.cat([shots.features for shots in classes])
    labels = torch.repeat_interleave(torch.tensor([len(shots.features) for shots in classes]))
    return BaseClasses(lambda: features, labels, names=names)


def scorer(head: Head, classes: Sequence[Shots], names: Sequence[str]) -> Scorer:
    """All classes are the head's base classes, unless a run has said which of them are."""
    base = [index for index, shots in enumerate(classes) if shots.base]
    base = base if len(base) > 1 else list(range(len(classes)))
    new = sorted(set(range(len(classes))) - set(base))
    prepared = head.prepare(as_base([classes[i] for i in base], [names[i] for i in base + new]))

    # A head takes equally many shots of each new class at a time.
    groups: dict[int, list[int]] = {}
    most = max((len(classes[index].features) for index in new), default=1)
    for index in new:
        groups.setdefault(len(classes[index].features) if head.independent else most, []).append(
            index
        )
    stacks = [
        torch.stack(
            [classes[i].features[torch.arange(count) % len(classes[i].features)] for i in group]
        )
        for count, group in groups.items()
    ] or [classes[0].features.new_zeros(0, 1, *classes[0].features.shape[1:])]
    order = torch.tensor(base + [index for group in groups.values() for index in group]).argsort()

    @torch.no_grad()
    def scores(queries: Tensor) -> Tensor:
        first, *others = (head.scores(prepared, shots, queries) for shots in stacks)
        return torch.cat([first, *(other[:, len(base) :] for other in others)], 1)[:, order]

    return scores


def by_folds(head: Head, classes: Sequence[Shots], names: Sequence[str], rows: Tensor) -> Tensor:
    """(len(rows), C) for any head: it is fitted again without each fifth of the shots."""
    whole = as_base(classes)
    folds = [
        torch.arange(count) % FOLDS if count > 1 else torch.tensor([-1])
        for count in whole.counts.tolist()
    ]
    scores, fold_of = torch.empty(len(rows), len(classes)), torch.cat(folds)[rows]
    for fold in fold_of.unique():
        pairs = zip(classes, folds, strict=True)
        rest = [replace(shots, features=shots.features[own != fold]) for shots, own in pairs]
        held = fold_of == fold
        scores[held] = scorer(head, rest, names)(whole.features[rows[held]])
    return scores


def leave_one_out(space: Whitened, whole: BaseClasses, rows: Tensor) -> Tensor:
    """(len(rows), C): LDA's whitened cosines without each shot, with no fit but the one.

    A shot's residual r moves its class's mean and the centre along r, and takes a multiple of rrᵀ
    from the covariance. By Sherman and Morrison, a·b then becomes a·b + h(a·r)(b·r).
    """
    labels, classes = whole.labels[rows], len(whole.counts)
    x, means, count = space.of(whole.features[rows]), space.means, whole.counts[labels, None]
    r = x - means[labels]
    rr, xr, mr = r.square().sum(1, True), (x * r).sum(1, True), r @ means.T
    g = count / (count - 1) / max(1, len(whole.labels) - classes)
    h = g / (1 - g * rr).clamp(min=1e-6)
    x_shift = space.centring / ((count - 1) * classes)
    m_shift = x_shift - (torch.arange(classes) == labels[:, None]) / (count - 1)

    def dot(ab: Tensor, ar: Tensor, a_shift: Tensor, br: Tensor, b_shift: Tensor) -> Tensor:
        """Of a + a_shift·r and b + b_shift·r."""
        plain = ab + a_shift * br + b_shift * ar + a_shift * b_shift * rr
        return plain + h * (ar + a_shift * rr) * (br + b_shift * rr)

    xx = dot(x.square().sum(1, True), xr, x_shift, xr, x_shift)
    mm = dot(means.square().sum(1), mr, m_shift, mr, m_shift)
    return dot(x @ means.T, xr, x_shift, mr, m_shift) / (xx * mm).clamp(min=1e-18).sqrt()


def plain_cosines(whole: BaseClasses, rows: Tensor) -> Tensor:
    """(len(rows), C): each shot's cosines to the class means, its own being that of the others."""
    x, labels, means = joined(whole.features[rows]), whole.labels[rows], whole.joined_means
    cosines = x @ joined(means[:, None]).T
    others = means[labels] * whole.counts[labels, None] - x
    return cosines.scatter(1, labels[:, None], torch.cosine_similarity(x, others)[:, None])
