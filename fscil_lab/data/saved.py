"""A benchmark's split as plain data, so that a run can be scored again on the very same images."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fscil_lab.data.benchmark import Benchmark
from fscil_lab.data.images import Images
from fscil_lab.data.protocol import Protocol
from fscil_lab.errors import FscilError, listing

SIDES = ("base", "pool", "shots", "test")
PLAIN = ("name", "title", "published", "note", "source")


def split_record(benchmark: Benchmark) -> dict[str, Any]:
    record = {key: getattr(benchmark, key) for key in PLAIN}
    record |= {"classes": benchmark.classes, "protocol": asdict(benchmark.protocol)}
    for side in SIDES:
        rows = getattr(benchmark, side).ravel()
        ids = [benchmark.images.ids[row] for row in rows]
        record[side] = {"images": ids, "labels": benchmark.labels[rows].tolist()}
    return record


def restore_split(record: dict[str, Any], images: Images) -> Benchmark:
    row_of = {name: row for row, name in enumerate(images.ids)}
    gone = [name for side in SIDES for name in record[side]["images"] if name not in row_of]
    if gone:
        raise FscilError(f"{len(gone)} images of the run's split are gone: {listing(gone, 10)}.")
    protocol = Protocol(**record["protocol"])
    labels = np.full(len(images.ids), protocol.classes)
    sides: dict[str, Any] = {}
    for side in SIDES:
        sides[side] = np.array([row_of[name] for name in record[side]["images"]])
        labels[sides[side]] = record[side]["labels"]
    sides["shots"] = sides["shots"].reshape(-1, protocol.shots)
    return Benchmark(
        classes=tuple(record["classes"]),
        protocol=protocol,
        images=images,
        labels=labels,
        **sides | {key: record[key] for key in PLAIN},
    )
