"""What the shots alone say about a classifier: each is scored as if it had not been learnt."""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from fscil_lab.classifier.answers import SelfCheck
from fscil_lab.classifier.file import Shots
from fscil_lab.features.base_classes import joined

UNFAMILIAR_DEVIATIONS = 2.5


def own_scores(features: Tensor) -> Tensor:
    """(K, M, d), K > 1 -> (K,): each shot's cosine to the mean of the others."""
    return (joined(features) * joined(features.sum(0) - features)).sum(1)


def familiar_from(classes: Mapping[str, Shots]) -> float:
    """The score below which a photo is flagged: far under what shots score for their class."""
    scores = [own_scores(shots.features) for shots in classes.values() if len(shots.digests) > 1]
    own = torch.cat([torch.zeros(0), *scores])
    return float(own.mean() - UNFAMILIAR_DEVIATIONS * own.std()) if len(own) > 2 else -1.0


def self_check(classes: Mapping[str, Shots], prototypes: Tensor) -> SelfCheck:
    names, means, checked = list(classes), joined(prototypes), 0
    confusions: Counter[tuple[str, str]] = Counter()
    for label, (name, shots) in enumerate(classes.items()):
        if len(shots.digests) > 1:
            scores = joined(shots.features) @ means.T
            scores[:, label] = own_scores(shots.features)
            confusions.update((name, names[c]) for c in scores.argmax(1).tolist() if c != label)
            checked += len(scores)
    accuracy = 100 * (1 - confusions.total() / checked) if checked and len(names) > 1 else None
    return SelfCheck(accuracy, checked, confusions)
