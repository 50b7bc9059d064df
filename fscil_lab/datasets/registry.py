"""Benchmarks by name or by folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fscil_lab.datasets import (
    cifar100,
    cub200,
    cultivars,
    folder,
    leaves,
    miniimagenet,
    plantvillage,
)
from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.layout import class_key
from fscil_lab.datasets.lists import import_lists
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.paths import PathLike, data_folders

# Each has `TITLE`, `PROTOCOLS`, `present(root)` and `load(root, splitting)`.
DATASETS: dict[str, Any] = {
    "cifar100": cifar100,
    "miniimagenet": miniimagenet,
    "cub200": cub200,
    "plantvillage": plantvillage,
    "cotton": cultivars.cotton,
    "soy": cultivars.soy,
    "leaves": leaves,
}
NAMED = "name:"  # `name:leaves` is the benchmark even beside a folder called leaves


def dataset_name(dataset: PathLike) -> str | None:
    """The benchmark that `dataset` names, or None if it is a folder."""
    if isinstance(dataset, str) and dataset.startswith(NAMED):
        check_choice("data set", dataset.removeprefix(NAMED), DATASETS)
        return dataset.removeprefix(NAMED)
    is_folder = Path(dataset).expanduser().is_dir()
    if isinstance(dataset, str) and dataset in DATASETS:
        if is_folder:
            raise FscilError(
                f"{dataset!r} is both a benchmark and a folder here. Write ./{dataset} for the "
                f"folder, or {NAMED}{dataset} for the benchmark."
            )
        return dataset
    if not is_folder:
        check_choice("data set or folder", str(dataset), [n for n in DATASETS if n != str(dataset)])
    return None


def available(name: str, data: PathLike | None = None) -> bool:
    """Whether a named benchmark can be opened with no download.

    Args:
        name: such as "cifar100".
        data: where named data sets lie, as for `benchmark`.
    """
    check_choice("data set", name, DATASETS)
    return any(DATASETS[name].present(root) for root in data_folders(data))


def open_catalog(dataset: PathLike, data: PathLike | None, splitting: Splitting) -> Catalog:
    name = dataset_name(dataset)
    if name is None:
        return folder.load(Path(dataset).expanduser(), splitting)
    if splitting.classes:
        raise FscilError(f"{name} has its own classes, so `classes` cannot apply.")
    roots = data_folders(data)
    root = next(filter(DATASETS[name].present, roots), roots[0])
    catalog = DATASETS[name].load(root, splitting)
    return catalog.without_broken() if splitting.skip_broken else catalog


def choose_protocol(
    catalog: Catalog, base: int | None, ways: int | None, shots: int | None, sessions: int | None
) -> Protocol:
    """What is not given comes from the published protocol with that base, or from the default."""
    count = len(catalog.classes)
    known = [p for p in catalog.protocols if p.base == base] or catalog.protocols
    if known:
        default = known[0]
    elif base is None:
        default = Protocol.customary(count, ways)
    else:
        left = max(1, count - base)
        default = Protocol(base, max(w for w in range(1, 6) if left % w == 0), 5, 1)
    given = {"base": base, "ways": ways, "shots": shots}
    sizes = {key: getattr(default, key) if value is None else value for key, value in given.items()}
    return Protocol.fit(count, **sizes, sessions=sessions)


def benchmark(
    dataset: PathLike,
    *,
    data: PathLike | None = None,
    base: int | None = None,
    ways: int | None = None,
    shots: int | None = None,
    sessions: int | None = None,
    split_seed: int = 0,
    order: int | None = None,
    new: Sequence[str] = (),
    lists: PathLike | None = None,
    groups: PathLike | None = None,
    group_pattern: str | None = None,
    classes: str | None = None,
    skip_broken: bool = False,
    look_alikes: bool = False,
) -> Benchmark:
    """Open a benchmark by name, or make one of a folder with a subfolder for each class.

    Args:
        dataset: cifar100, miniimagenet, cub200, plantvillage, cotton, soy, leaves, or a folder.
        data: where named data sets lie; else `FSCIL_LAB_DATA`, else the user's data folder.
        base, ways, shots, sessions: the protocol, where it differs from the published one.
        split_seed: seeds the train / test split of data that has none, and `leaves` itself.
        order: seeds another order of the classes, and so other base and new ones.
        new: the names of the new classes. All the others are base classes.
        lists: a folder of `session_N.txt` lists, which give the images and the default protocol.
        groups, group_pattern: which photos show one subject. Those are then all training images
            or all test images.
        classes: for a folder that can be read in two ways: "top" or "deepest" for its folders at
            that level, or a table in it, as "labels.csv" or "labels.csv:column".
        skip_broken: leave out the files that cannot be read. `summary()` lists them.
        look_alikes: distinct photos may look the same, so only identical ones count as copies.

    Returns:
        The `Benchmark`, with the field's standard shots.

    Example:
        >>> import fscil_lab as fl
        >>> print(fl.benchmark("leaves", ways=10, shots=3).protocol)
        20 + 2×10-way 3-shot
    """
    if split_seed < 0:
        raise FscilError(f"split_seed must be 0 or more, not {split_seed}.")
    reading = {"skip_broken": skip_broken, "look_alikes": look_alikes}
    splitting = Splitting(
        split_seed, Path(groups) if groups else None, group_pattern, classes, **reading
    )
    catalog = open_catalog(dataset, data, splitting)
    if (groups or group_pattern) and catalog.groups is None:
        raise FscilError(
            f"{catalog.title} comes with its own train / test split, so groups cannot apply."
        )
    if new:
        if lists or base is not None:
            raise FscilError("`new` says which classes are new, so leave out `base` and `lists`.")
        catalog, base = _with_new_last(catalog, [new] if isinstance(new, str) else new)
    if lists is None:
        made = Benchmark.of(catalog, choose_protocol(catalog, base, ways, shots, sessions))
    else:
        made = import_lists(catalog, Path(lists).expanduser())
        if (base, ways, shots, sessions) != (None,) * 4:
            listed = replace(
                catalog, classes=made.classes, protocols=[made.protocol, *catalog.protocols]
            )
            protocol = choose_protocol(listed, base, ways, shots, sessions)
            made = made if protocol == made.protocol else made.with_protocol(protocol)
    name = dataset_name(dataset)
    source = {
        "dataset": NAMED + name if name else str(Path(dataset).expanduser().resolve()),
        "data": str(Path(data).expanduser().resolve()) if data else None,
        "split_seed": split_seed,
        **reading,
    }
    made = replace(made, source=source | ({"new": True} if new else {}))
    return made if order is None else made.reordered(order)


def _with_new_last(catalog: Catalog, names: Sequence[str]) -> tuple[Catalog, int]:
    """And how many base classes that leaves."""
    labels = {class_key(name): label for label, name in enumerate(catalog.classes)}
    for name in names:
        if class_key(name) not in labels:
            check_choice("class", name, catalog.classes)
    new = list(dict.fromkeys(labels[class_key(name)] for name in names))
    base = [label for label in range(len(catalog.classes)) if label not in new]
    chosen = catalog.in_order(base + new, "new classes chosen by name")
    return replace(chosen, protocols=()), len(base)


BenchmarkLike = Benchmark | PathLike


def as_benchmark(given: Any) -> Benchmark:
    """A benchmark as it is, or from its name or its folder."""
    if isinstance(given, str | os.PathLike):
        return benchmark(given)
    if not isinstance(given, Benchmark):
        raise FscilError(
            f"Give a benchmark, its name or a folder, such as fscil_lab.benchmark('leaves'), and "
            f"not a {type(given).__name__}."
        )
    return given
