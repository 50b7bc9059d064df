"""A classifier's accuracy on labelled photos, and a gallery of its mistakes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from fscil_lab.classifier.fit import Fit
from fscil_lab.classifier.photos import Gathered, thumbnail
from fscil_lab.datasets.benchmark import BROKEN
from fscil_lab.datasets.layout import class_key, describe_left_out
from fscil_lab.errors import FscilError
from fscil_lab.images.cards import card, shelf
from fscil_lab.images.walk import readable_name

MOST_SHOWN = 200


@dataclass(frozen=True)
class Mistake:
    path: str
    truth: str
    label: str
    probability: float
    thumbnail: bytes = field(repr=False)


@dataclass(frozen=True, repr=False)
class Score:
    """What `Classifier.score` found. In a notebook it shows its mistakes, the surest first."""

    photos: Counter[str]
    """How many of each class were scored."""
    mistakes: list[Mistake]
    held_out: int
    """Of them, those that the model had learnt, which were scored as if it had not."""
    left_out: Mapping[str, Sequence[str]]

    @property
    def accuracy(self) -> float:
        """In percent of the photos."""
        return 100 * (1 - len(self.mistakes) / self.photos.total())

    @property
    def per_class(self) -> dict[str, float]:
        """Each class's accuracy, in percent."""
        wrong = Counter(mistake.truth for mistake in self.mistakes)
        return {name: 100 * (1 - wrong[name] / count) for name, count in self.photos.items()}

    def to_dict(self) -> dict[str, Any]:
        keys = ("path", "truth", "label", "probability")
        mistakes = [{key: getattr(each, key) for key in keys} for each in self.mistakes]
        return {"accuracy": self.accuracy, "per_class": self.per_class, "mistakes": mistakes}

    def notes(self) -> list[str]:
        learnt = f"{self.held_out} of them had been learnt, and were scored as if they had not."
        return [learnt] * bool(self.held_out) + describe_left_out(self.left_out, 20)

    def _summary(self) -> list[str]:
        lines = [f"Accuracy: {self.accuracy:.1f}% of {self.photos.total()} photos.", *self.notes()]
        worst_first = sorted(self.per_class.items(), key=lambda item: item[1])
        return lines + [f"  {name}: {a:.0f}% of {self.photos[name]}" for name, a in worst_first]

    def __repr__(self) -> str:
        wrong = [f"{m.path}: {m.truth}, taken for {m.label}" for m in self.mistakes]
        return "\n".join([*self._summary(), *wrong])

    def _repr_html_(self) -> str:
        cards = [
            card(
                [m.thumbnail],
                f"{m.truth}\n→ {m.label}, {m.probability:.0%}\n{Path(m.path).name}",
                96,
            )
            for m in self.mistakes[:MOST_SHOWN]
        ]
        title = f"{len(cards)} of " * (len(cards) < len(self.mistakes))
        title += f"{len(self.mistakes)} mistake(s), the surest first"
        summary = escape("\n".join(self._summary()))
        return f"<pre>{summary}</pre>" + (shelf(title, cards) if cards else "")

    def page(self) -> bytes:
        """The same as a file for a browser."""
        head = '<!doctype html><meta charset="utf-8"><title>Mistakes</title>'
        return (head + self._repr_html_()).encode("utf-8", "backslashreplace")


def score(fit: Fit, given: Gathered, encode: Callable[..., Iterable]) -> Score:
    """`encode` is the classifier's, which gives positions, digests, pixels and features."""
    known = {class_key(name): name for name in fit.names}
    truths = {name: known.get(class_key(readable_name(str(name)))) for name in given.classes}
    labelled = [
        (truths[n], photo) for n, own in given.classes.items() for photo in own if truths[n]
    ]
    row_of = {digest: row for row, digest in enumerate(fit.digests.tolist())}
    spare = {row: place for place, row in enumerate(fit.spare.tolist())}
    held_out = cache(lambda: fit.held_out(fit.spare))
    counts, mistakes, learnt = Counter[str](), [], 0
    problems: list[str] = []
    only: list[str] = []
    for *batch, features in encode([photo for _, photo in labelled], problems, True):
        for index, digest, pixels, scores in zip(*batch, fit.scores(features), strict=True):
            truth, photo = labelled[index]
            if digest in row_of and row_of[digest] not in spare:
                only.append(photo.name)
                continue
            if digest in row_of:
                scores, learnt = held_out()[spare[row_of[digest]]], learnt + 1
            counts[truth] += 1
            chance, label = fit.probabilities(scores[None])[0].max(0)
            if fit.names[label] != truth:
                answer = fit.names[label], round(float(chance), 5), thumbnail(pixels)
                mistakes.append(Mistake(photo.name, truth, *answer))
    left_out = given.left_out | {BROKEN: sorted(problems), "as their class's only shot": only}
    left_out["as classes that it has not learnt"] = [n for n in truths if not truths[n]]
    if not counts:
        raise FscilError(" ".join(["No photo can be scored.", *describe_left_out(left_out)]))
    return Score(counts, sorted(mistakes, key=lambda m: -m.probability), learnt, left_out)
