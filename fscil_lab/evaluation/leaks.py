"""Refusing a protocol that would flatter an encoder with what it was trained on."""

from dataclasses import replace

import numpy as np

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.encoders import History
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.copies import copies
from fscil_lab.images.source import Images
from fscil_lab.images.walk import folded

# Public sets repeat a stray picture in another class. More than this share is that class itself.
STRAY = 0.1


def familiar(history: History, images: Images, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows it was trained on, and which at least belong to a class that it was trained on."""
    trained = np.isin(images.digests(rows), history.pictures)
    if not len(history.signatures):
        return trained, trained
    found, known = copies(images.signatures(rows), history.signatures).T
    of_its_classes = trained.copy()
    of_its_classes[found] = True
    trained[found[known < history.trained]] = True
    return trained, of_its_classes


def check_no_leak(history: History, benchmark: Benchmark) -> None:
    """It goes by the pictures, so that other names, sizes and formats hide nothing."""
    same_name, base = history.dataset == benchmark.name != "folder", benchmark.protocol.base
    trained_names, new = set(map(folded, history.classes)), range(base, len(benchmark.classes))
    by_name = [label for label in new if folded(benchmark.classes[label]) in trained_names]
    by_picture: list[int] = []
    leaked = np.zeros(0, np.int64)
    # A published split is known by its name, and stays whole with the few repeats that it has.
    if history.classes and not (same_name and benchmark.published):
        rows = benchmark.used_rows()
        trained, known = familiar(history, benchmark.images, rows)
        counts, sizes = (
            np.bincount(benchmark.labels[r], minlength=len(benchmark.classes))
            for r in (rows[known], rows)
        )
        its_own = counts > np.maximum(1, STRAY * sizes)
        by_picture = [label for label in new if its_own[label]]
        same_name = same_name or bool(its_own.any())
        leaked = rows[trained & np.isin(rows, benchmark.test)]
        if len(leaked) and benchmark.name != "folder":  # a data set's own repeats are not ours
            leaked = np.setdiff1d(leaked, benchmark.copied_pairs()[:, 0])

    if seen := sorted({*by_picture, *(by_name if same_name else ())}):
        names = listing([benchmark.classes[label] for label in seen], 5)
        raise FscilError(
            f"This protocol calls {len(seen)} classes new that the encoder was trained on, going "
            f"by their pictures or names: {names}. Use its {len(history.classes)} base classes, or "
            "train on this protocol."
        )
    if len(leaked):
        files = listing([benchmark.images.ids[row] for row in leaked.tolist()], 5)
        raise FscilError(
            f"This split tests on {len(leaked)} images that the encoder was trained on, or on "
            f"copies of them: {files}. Remove them, or evaluate the run's folder, which keeps its "
            "own split."
        )


def with_pictures(history: History, benchmark: Benchmark) -> History:
    """The history of an encoder that was trained on a benchmark's base classes."""
    images, base = benchmark.images, benchmark.base
    return replace(
        history,
        dataset=benchmark.name,
        classes=benchmark.classes[: benchmark.protocol.base],
        pictures=np.unique(images.digests(base)),
        signatures=images.signatures(np.concatenate([base, benchmark.test_rows(0)])),
        trained=len(base),
    )
