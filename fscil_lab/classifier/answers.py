"""What a classifier says: of new photos, of a lesson, and of itself."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fscil_lab.datasets.layout import describe_left_out
from fscil_lab.errors import listing
from fscil_lab.paths import PathLike

if TYPE_CHECKING:
    from fscil_lab.tables import Table


NOT_SURE = "not sure"


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    score: float
    """The head's: under `lda`, a cosine between the photo and the class's mean."""
    unfamiliar: bool
    """The photo is unlike every class, so its label is only the least bad."""
    top: list[tuple[str, float]]
    probability: float
    """That the label is right, if the photo is of a known class at all."""
    sure: bool = True
    """False where an error rate was asked for, and this answer would not keep to it."""


class Predictions(list[Prediction]):
    """One for each readable photo, in order. `unreadable` says why each of the others was not."""

    def __init__(self) -> None:
        self.unreadable: list[str] = []

    def table(self) -> "Table":
        from fscil_lab.tables import Table

        rows = []
        for answer in self:
            row = {key: value for key, value in vars(answer).items() if key != "top"}
            later = {key: row.pop(key) for key in ("probability", "sure")}  # older columns stay put
            for rank, (label, score) in enumerate(answer.top[1:], 2):
                row |= {f"label {rank}": label, f"score {rank}": score}
            rows.append(row | later)
        return Table(rows, columns=None if rows else ["path", "label", "score"]).captioned(
            "", *(f"Not read: {problem}" for problem in self.unreadable)
        )

    def sort_into(self, folder: PathLike) -> int:
        """Copy each photo into a folder for its answer, over nothing. Returns how many were new."""
        from fscil_lab.classifier.sorting import sort_into

        return sort_into(self, Path(folder).expanduser())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


@dataclass(frozen=True, repr=False)
class Learnt:
    added: dict[str, int]
    """New photos of each class."""
    repeats: int
    left_out: Mapping[str, Sequence[str]]
    """The photos that were not learnt, by the reason."""

    def __repr__(self) -> str:
        changed = sum(count > 0 for count in self.added.values())
        repeats = f" {self.repeats} were known already." if self.repeats else ""
        counts = listing([f"{name} ({count})" for name, count in self.added.items() if count], 100)
        learnt = f"Learnt {sum(self.added.values())} photo(s) of {changed} class(es)"
        heading = learnt + (f": {counts}." if counts else ".") + repeats
        return "\n".join([heading, *describe_left_out(self.left_out, 100)])


@dataclass(frozen=True, repr=False)
class SelfCheck:
    """Each shot is classified as if it had not been learnt."""

    accuracy: float | None
    """In percent; None until there are two classes, one of them with two photos."""
    photos: int
    confusions: Counter[tuple[str, str]]
    """How often the first class was taken for the second."""

    def __repr__(self) -> str:
        if self.accuracy is None:
            return "No leave-one-out accuracy yet: it needs two classes, and two photos of one."
        lines = [f"Leave-one-out accuracy: {self.accuracy:.1f}% of {self.photos} photos."]
        lines += [f"  {a} was taken for {b}: {n}×" for (a, b), n in self.confusions.most_common(5)]
        return "\n".join(lines)
