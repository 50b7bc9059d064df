"""Any folder of photos as a benchmark."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fscil_lab.datasets.benchmark import BROKEN, Catalog
from fscil_lab.datasets.layout import Layout, describe_left_out, read_layout
from fscil_lab.datasets.splitting import Splitting, split_groups, without_repeats
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.files import FileImages


def held_out(count: int) -> int:
    """30% of a class, but at least one image, and fewer if that leaves five to learn from."""
    return max(1, min(round(0.3 * count), count - 5))


def load(root: Path, splitting: Splitting) -> Catalog:
    layout = read_layout(root, splitting.classes)
    layout.left_out["in no class folder"] = layout.loose
    if len(layout.classes) < 3:
        too_few = (
            f"{layout.root} has {len(layout.classes)} class(es) ({listing(list(layout.classes))}). "
            "A benchmark needs at least 3, two base ones and a new one, each in a folder of its "
            "own or labelled in a table."
        )
        raise FscilError(" ".join([too_few, *describe_left_out(layout.left_out)]))
    return split_classes("folder", root.resolve().name, layout, splitting)


def _check_each_class_is_tested(
    layout: Layout,
    ids: list[str],
    labels: np.ndarray,
    digests: np.ndarray,
    groups: np.ndarray,
    test: np.ndarray,
    splitting: Splitting,
) -> None:
    """Say so if near copies are the reason that a class has no test image."""
    if splitting.groups or splitting.pattern:
        return
    for label in np.setdiff1d(labels, labels[test]).tolist():
        rows = np.flatnonzero(labels == label)
        alike = rows[(groups[rows] == groups[rows[-1]]) & (digests[rows] != digests[rows[-1]])]
        if len(alike):
            raise FscilError(
                f"{list(layout.classes)[label]!r} has no photo to test on, as its photos look like "
                f"copies of each other, such as {ids[alike[0]]} and {ids[rows[-1]]}. Add others, "
                "or, if they are distinct, pass look_alikes=True (--look-alikes)."
            )


def split_classes(
    name: str,
    title: str,
    layout: Layout,
    splitting: Splitting,
    test_count: Callable[[int], int] = held_out,
) -> Catalog:
    """Check every image, and split into train and test, or clear the layout's own of leaks."""
    ids = [file for files in layout.classes.values() for file in files]
    labels = np.repeat(np.arange(len(layout.classes)), list(map(len, layout.classes.values())))
    images, left_out = FileImages(layout.root, ids, splitting.look_alikes), dict(layout.left_out)
    if splitting.skip_broken:
        broken = images.broken(np.arange(len(ids)))
        left_out[BROKEN], labels = list(broken.values()), np.delete(labels, list(broken))
        images.ids = ids = [file for row, file in enumerate(ids) if row not in broken]
    every = np.arange(len(ids))
    digests, groups = images.digests(every), splitting.group(ids, images.signatures(every))
    rows, first = without_repeats(every, labels, digests)
    left_out["as a repeat in its class"] = [
        f"{ids[r]} = {ids[first[r]]}" for r in every[first != every]
    ]
    if layout.tested is None:
        train, test = split_groups(rows, labels, groups, splitting.seed, test_count)
        note = f"our split, seed {splitting.seed}"
    else:
        on_test = np.array([ids[row] in layout.tested for row in rows])
        train, test = rows[~on_test], rows[on_test]
        trained = dict(zip(groups[train].tolist(), train.tolist(), strict=True))
        leaks = np.isin(groups[test], groups[train])
        pairs = [f"{ids[row]} = {ids[trained[groups[row]]]}" for row in test[leaks]]
        left_out["of the test set, as a copy of a training photo or its like"] = pairs
        test, note = test[~leaks], "the folder's own train / test split"
    _check_each_class_is_tested(layout, ids, labels, digests, groups, test, splitting)
    if repeats := len(ids) - len(train) - len(test):
        note += f"; {repeats} repeated or related images left out"
    if others := sum(map(len, layout.left_out.values())) + len(left_out.get(BROKEN, ())):
        note += f"; {others} other file(s) left out, which summary() names"
    note = "; ".join(filter(None, [layout.note, note]))
    return Catalog(
        name,
        title,
        list(layout.classes),
        images,
        labels,
        train,
        test,
        note=note,
        groups=groups,
        left_out=left_out,
    )
