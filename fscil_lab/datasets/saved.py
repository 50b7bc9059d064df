"""A benchmark's split as plain data, so that a run can be scored again on the very same images."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.protocol import Protocol, by_class
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.source import Images

PARTS = ("base", "pool", "shots", "test")
PLAIN = ("name", "title", "published", "note", "source", "is_validation")


def split_record(benchmark: Benchmark) -> dict[str, Any]:
    record = {key: getattr(benchmark, key) for key in PLAIN}
    record |= {"classes": benchmark.classes, "protocol": asdict(benchmark.protocol)}
    for part in PARTS:
        rows = getattr(benchmark, part).ravel()
        ids = [benchmark.images.ids[row] for row in rows]
        record[part] = {"images": ids, "labels": benchmark.labels[rows].tolist()}
    return record


def restore_split(
    record: dict[str, Any], images: Images, source_rows: tuple[np.ndarray, ...] = ()
) -> Benchmark:
    """A folder has no `source_rows` of its own, so they are the split's images by class."""
    row_of = {name: row for row, name in enumerate(images.ids)}
    gone = [name for part in PARTS for name in record[part]["images"] if name not in row_of]
    if gone:
        raise FscilError(f"{len(gone)} images of the run's split are gone: {listing(gone, 10)}.")
    protocol = Protocol(**record["protocol"])
    labels = np.full(len(images.ids), protocol.classes)
    parts: dict[str, Any] = {}
    for part in PARTS:
        parts[part] = np.array([row_of[name] for name in record[part]["images"]])
        labels[parts[part]] = record[part]["labels"]
    parts["shots"] = parts["shots"].reshape(-1, protocol.shots)
    own = np.append(parts["base"], parts["pool"]), parts["test"]
    return Benchmark(
        classes=tuple(record["classes"]),
        protocol=protocol,
        images=images,
        labels=labels,
        source_rows=source_rows
        or tuple(np.concatenate(by_class(np.sort(rows), labels, protocol.classes)) for rows in own),
        **parts | {key: record[key] for key in PLAIN},
    )
