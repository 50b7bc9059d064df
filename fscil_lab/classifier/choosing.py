"""Which encoder and head suit a folder of photos, by cross-validation."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fscil_lab.classifier import held_out
from fscil_lab.classifier.model import DEFAULT_ENCODER, Classifier
from fscil_lab.classifier.photos import gather_classes
from fscil_lab.datasets.layout import describe_left_out
from fscil_lab.encoders.backbones import WeightsUnavailable
from fscil_lab.errors import FscilError, listing
from fscil_lab.evaluation.metrics import plus_minus
from fscil_lab.heads import HeadLike, as_head
from fscil_lab.paths import PathLike
from fscil_lab.runs.models import Source, encoder_of

if TYPE_CHECKING:
    from fscil_lab.tables import Table

ENCODERS = (DEFAULT_ENCODER, "vit-base")
HEADS = ("lda", "ncm", "bayes")
FEWEST_PHOTOS = 3


@dataclass(frozen=True, repr=False)
class Chosen:
    model: Classifier
    """The winner, which has learnt all the photos."""
    table: "Table"

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def choose(
    folder: PathLike,
    encoders: Sequence[Source] = ENCODERS,
    heads: Sequence[HeadLike] = HEADS,
    *,
    classes: str | None = None,
    skip_broken: bool = False,
    device: str | None = None,
) -> Chosen:
    """Try each of some `encoders` with each of some `heads` on a `folder` of class folders.

    All see the same folds, and a tie goes to the earlier one. The other arguments are as for
    `Classifier.learn`. The answer has the `table`, and the winning `model`.

    Example:
        >>> import fscil_lab as fl
        >>> chosen = fl.choose(fl.demo_photos("demo") / "week 1", ["leaves/ce", "leaves/motic"])
        >>> len(chosen.table), len(chosen.model.classes)
        (6, 3)
    """
    from fscil_lab.tables import Table

    photos, tried = gather_classes(folder, None, classes), [as_head(head) for head in heads]
    few = [name for name, own in photos.classes.items() if len(own) < FEWEST_PHOTOS]
    if few or len(photos.classes) < 2:
        too_few = f" These have fewer: {listing(few, 10)}." * bool(few)
        raise FscilError(f"Choosing needs two classes of {FEWEST_PHOTOS} photos or more.{too_few}")
    rows, notes, winner = list[tuple[float, dict]](), [], None
    for source in [encoders] if isinstance(encoders, str) else encoders:
        try:
            model = Classifier(encoder_of(source), device)
        except WeightsUnavailable as error:
            notes.append(f"Left out: {error}")
            continue
        started = time.perf_counter()
        learnt = model.learn(photos, skip_broken=skip_broken)
        fit, seconds = model.fit, time.perf_counter() - started
        for head in tried:
            answers = held_out.by_folds(head, fit.classes, fit.names, fit.spare).argmax(1)
            right = 100.0 * (answers == fit.whole.labels[fit.spare]).numpy()
            row = {"encoder": source if isinstance(source, str) else model.encoder.history.name}
            row |= {"head": head.label, "accuracy": plus_minus(right)}
            if all(right.mean() > accuracy for accuracy, _ in rows):
                winner, model.head = model, head
            rows.append((right.mean(), row | {"seconds a photo": seconds / len(fit.digests)}))
    if winner is None:
        raise FscilError(" ".join(notes) or "Give one or more encoders and heads.")
    table = Table([row for _, row in sorted(rows, key=lambda row: -row[0])]).captioned(
        f"Measured here: accuracy (%) on {len(right)} photos, each held out in one of up to "
        f"{held_out.FOLDS} folds; ± is the 95% interval over photos. The winner's score is a "
        "little high, as it was picked by that score.",
        *notes,
        *describe_left_out(learnt.left_out, 100),
        scores=["accuracy"],
    )
    return Chosen(winner, table)
