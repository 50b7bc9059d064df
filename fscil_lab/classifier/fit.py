"""All that a classifier derives from its shots. Each part is worked out when first needed."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.classifier import doubt, held_out
from fscil_lab.classifier.answers import SelfCheck
from fscil_lab.classifier.file import Shots
from fscil_lab.errors import FscilError
from fscil_lab.features.base_classes import joined
from fscil_lab.heads.head import Head
from fscil_lab.heads.lda import LDA, Whitened

MOST_HELD_OUT = 500  # shots that calibrate; more would only slow the refit
BLOCK = 1024


class Fit:
    """Classes go by name and shots by digest, so the order of learning changes nothing."""

    def __init__(self, classes: Mapping[str, Shots], head: Head) -> None:
        if not classes:
            raise FscilError("This model has learnt no class yet.")
        self.head, self.names = head, sorted(classes)
        self.classes = [classes[name] for name in self.names]
        self.whole = held_out.as_base(self.classes)
        self.digests = torch.tensor([digest for shots in self.classes for digest in shots.digests])
        self.plain_lda = type(head) is LDA and not any(shots.base for shots in self.classes)
        self.spare = torch.where(self.whole.counts[self.whole.labels] > 1)[0]
        """The shots that their class could do without."""

    @cached_property
    def space(self) -> Whitened:
        return (self.head if type(self.head) is LDA else LDA()).prepare(self.whole)

    @cached_property
    def scores(self) -> held_out.Scorer:
        if len(self.names) == 1 or self.plain_lda:  # other heads may need a second class
            return partial(LDA().scores, self.space, self.whole.features[:0, None])
        return held_out.scorer(self.head, self.classes, self.names)

    def held_out(self, rows: Tensor) -> Tensor:
        """(len(rows), C): the scores of some `spare` shots, as if they had not been learnt."""
        if len(self.names) > 1 and not self.plain_lda:
            return held_out.by_folds(self.head, self.classes, self.names, rows)
        blocks = [held_out.leave_one_out(self.space, self.whole, b) for b in rows.split(BLOCK)]
        return torch.cat(blocks) * self.space.boost(self.whole.counts)

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """Rows, labels and held-out scores. Classes take turns, so that a large one cannot rule."""
        starts = self.whole.counts.cumsum(0) - self.whole.counts
        turn = self.spare - starts[self.whole.labels[self.spare]]
        shuffled = self.digests[self.spare].argsort()
        rows = self.spare[shuffled[turn[shuffled].argsort(stable=True)]]
        rows = rows[: min(MOST_HELD_OUT, 50 * len(self.names))]
        return rows, self.whole.labels[rows], self.held_out(rows)

    @cached_property
    def scale(self) -> float:
        """Turns scores into logits. With one photo a class there is nothing to fit it on."""
        _, labels, scores = self._sample
        return doubt.fitted_scale(scores, labels) if len(labels) else doubt.UNFITTED_SCALE

    def probabilities(self, scores: Tensor) -> Tensor:
        return (self.scale * scores).softmax(1)

    def least_sure(self, error_rate: float) -> float:
        _, labels, scores = self._sample
        return doubt.least_sure(self.probabilities(scores), labels, error_rate)

    @cached_property
    def _centred(self) -> Whitened:
        """Here a photo of no known class stands out most."""
        return self.space.fully_centred()

    @cached_property
    def _familiar(self) -> doubt.Familiar:
        rows = self._sample[0]
        whitened = held_out.leave_one_out(self._centred, self.whole, rows)
        both = torch.stack([held_out.plain_cosines(self.whole, rows), whitened], 1)
        return doubt.Familiar.of(both.amax(2))

    def unfamiliar(self, features: Tensor) -> Tensor:
        """(Q,) whether each is unlike every class. It is the same under any head."""
        plain = joined(features) @ F.normalize(self.whole.joined_means).T
        whitened = F.normalize(self._centred.of(features)) @ F.normalize(self._centred.means).T
        return self._familiar.flags(torch.stack([plain, whitened], 1).amax(2))

    def check(self) -> SelfCheck:
        if len(self.names) < 2 or not len(self.spare):
            return SelfCheck(None, len(self.spare), Counter())
        truths, answers = self.whole.labels[self.spare], self.held_out(self.spare).argmax(1)
        pairs = zip(truths.tolist(), answers.tolist(), strict=True)
        confusions = Counter((self.names[a], self.names[b]) for a, b in pairs if a != b)
        return SelfCheck(100 * (1 - confusions.total() / len(truths)), len(truths), confusions)
