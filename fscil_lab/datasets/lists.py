"""The field's `session_N.txt` lists: one image a line, counting from 1 for the base session.

Two more lists make an exported split whole, and are optional: `test.txt`, and `spare.txt` with
the new classes' other training images.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fscil_lab import storage
from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.listed import names_digest
from fscil_lab.datasets.protocol import Protocol, by_class
from fscil_lab.datasets.tables import as_line, from_line, read_lines
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.walk import Finder, children
from fscil_lab.paths import PathLike

KNOWN_LISTS = {
    "3ebd3c5702e81b84": "SSFE-Net's published training lists",
    "9f2a693b3f3a6add": "DyCR's published training lists",
}


def export_lists(benchmark: Benchmark, folder: PathLike) -> None:
    sessions = range(benchmark.protocol.sessions + 1)
    spare = benchmark.pool[~np.isin(benchmark.pool, benchmark.shots)]
    lists = {"test.txt": benchmark.test, "spare.txt": spare}
    # The base session comes last: without it, what an interruption leaves is no shorter protocol.
    lists |= {f"session_{t + 1}.txt": benchmark.train_rows(t) for t in reversed(sessions)}
    contents = {
        name: "".join(f"{as_line(benchmark.images.ids[row])}\n" for row in rows).encode()
        for name, rows in lists.items()
    }
    inside = children(Path(folder).expanduser())
    taken = [name for name in inside if name in lists or "session_" in name]
    if others := [name for name in taken if inside[name].read_bytes() != contents.get(name)]:
        raise FscilError(
            f"{folder} already holds another {listing(others, 3)}. Choose another folder."
        )
    for name, content in contents.items():
        storage.write_bytes(Path(folder, name).expanduser(), content)


def import_lists(catalog: Catalog, folder: Path) -> Benchmark:
    """The benchmark that the lists describe. Classes arrive in the order of their first lines."""
    inside, finder = children(folder), Finder(catalog.images.ids)
    numbered = {
        int(m[1]): inside[n] for n in inside if (m := re.fullmatch(r"session_(\d+)\.txt", n))
    }
    if len(numbered) < 2 or sorted(numbered) != list(range(1, len(numbered) + 1)):
        raise FscilError(
            f"{folder} must hold session_1.txt (the base session), session_2.txt and so on with "
            f"no gap. It has the numbers {sorted(numbered)}."
        )
    paths = [numbered[number] for number in sorted(numbered)]
    sessions = [_rows(path, finder) for path in paths]
    protocol, order = _protocol(paths, [catalog.labels[rows] for rows in sessions])
    listed = np.concatenate(sessions)
    if len(np.unique(listed)) < len(listed):
        values, counts = np.unique(listed, return_counts=True)
        twice = [catalog.images.ids[row] for row in values[counts > 1]]
        raise FscilError(f"The lists in {folder} name some images twice: {listing(twice, 10)}.")

    label = np.full(len(catalog.classes), len(order))  # classes in no list come after the last
    label[order] = np.arange(len(order))
    labels = label[catalog.labels]
    spare, test = _spare_and_test(catalog, inside, finder, listed)
    new = listed[len(sessions[0]) :]
    arranged = replace(
        catalog,
        classes=[catalog.classes[old] for old in order],
        labels=labels,
        train=np.concatenate([listed, spare[labels[spare] >= protocol.base]]),
        test=test,
    )
    shots = new[np.argsort(labels[new], kind="stable")].reshape(-1, protocol.shots)
    benchmark = replace(
        Benchmark.of(arranged, protocol),
        base=sessions[0],
        shots=shots,
        source_rows=(catalog.train, catalog.test),
    )
    if (
        "spare.txt" in inside
    ):  # in the order that they were exported in, which seeded redraws follow
        pools = by_class(np.concatenate([new, spare]), labels, protocol.classes)[protocol.base :]
        benchmark = replace(benchmark, pool=np.concatenate(pools))
    if catalog.published and protocol in catalog.protocols:
        standard = Benchmark.of(catalog, protocol)
        if all(
            _same(getattr(standard, s), getattr(benchmark, s)) for s in ("base", "shots", "test")
        ):
            return benchmark
    known = KNOWN_LISTS.get(names_digest(catalog.images.ids[row] for row in listed))
    return replace(benchmark, published=False, note=known or "listed in session files")


def _same(rows: np.ndarray, others: np.ndarray) -> bool:
    return np.array_equal(np.sort(rows), np.sort(others))


def _rows(path: Path, finder: Finder) -> np.ndarray:
    names = list(map(from_line, read_lines(path)))
    rows = [finder.row(name) for name in names]
    if absent := [name for name, row in zip(names, rows, strict=True) if row is None]:
        raise FscilError(
            f"{path} names {len(absent)} images that are not there: {listing(absent, 5)}."
        )
    return np.array(rows, dtype=np.int64)


def _protocol(paths: list[Path], sessions: list[np.ndarray]) -> tuple[Protocol, list[int]]:
    order = list(dict.fromkeys(sessions[0].tolist()))
    base, ways = len(order), len(np.unique(sessions[1]))
    shots = len(sessions[1]) // max(ways, 1)
    for path, labels in zip(paths[1:], sessions[1:], strict=True):
        classes, counts = np.unique(labels, return_counts=True)
        if set(order) & set(classes):
            raise FscilError(f"{path} names images of a class that an earlier session brought.")
        if counts.tolist() != [shots] * ways or not ways:
            raise FscilError(
                f"{path} has classes of {counts.tolist()} images, but every later session must "
                "have the same number of classes, each with the same number of images."
            )
        order += dict.fromkeys(labels.tolist())
    return Protocol(base, ways, shots, len(sessions) - 1), order


def _spare_and_test(
    catalog: Catalog, inside: dict[str, Path], finder: Finder, listed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(spare, test) rows: as listed, or else the data set's own, or else all the other images."""
    groups = np.arange(len(catalog.labels)) if catalog.groups is None else catalog.groups
    if "test.txt" in inside:
        test = _rows(inside["test.txt"], finder)
        test = test[np.sort(np.unique(test, return_index=True)[1])]
    elif catalog.groups is None:
        test = catalog.test
    else:
        test = np.sort(np.concatenate([catalog.train, catalog.test]))
        test = test[~np.isin(groups[test], groups[listed])]
    if len(leaked := listed[np.isin(groups[listed], groups[test])]):
        ids, tested = catalog.images.ids, dict(zip(groups[test], test, strict=True))
        pairs = [(row, tested[groups[row]]) for row in leaked]
        # A paper's own lists stay whole: to it, two shots of one leaf are two images.
        same = [len(set(catalog.images.digests(np.array(pair)))) == 1 for pair in pairs]
        if any(same) or catalog.name == "folder":
            names = listing([f"{ids[row]} = {ids[other]}" for row, other in pairs], 5)
            raise FscilError(f"The lists train on test images, or on copies of them: {names}.")
    spare = _rows(inside["spare.txt"], finder) if "spare.txt" in inside else catalog.train
    return spare[~np.isin(spare, listed) & ~np.isin(groups[spare], groups[test])], test
