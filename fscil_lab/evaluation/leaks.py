"""Refusing a protocol that would flatter an encoder with what it was trained on."""

import numpy as np

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.encoders import History
from fscil_lab.errors import FscilError, listing


def check_no_leak(history: History, benchmark: Benchmark) -> None:
    """Named data sets are known by their names, and folders by their pictures."""
    same_data = history.dataset == benchmark.name != "folder"
    in_test = np.zeros(len(benchmark.test), bool)
    if len(history.pictures) and (same_data or "folder" in (benchmark.name, history.dataset)):
        digests = benchmark.images.digests
        same_data |= bool(np.isin(digests(benchmark.used_rows()), history.pictures).any())
        in_test = np.isin(digests(benchmark.test), history.pictures)
        if benchmark.name != "folder":  # a published split keeps its few repeats
            in_test &= ~np.isin(digests(benchmark.test), digests(benchmark.base))

    new, trained = benchmark.classes[benchmark.protocol.base :], set(history.classes)
    if same_data and (seen := [name for name in new if name in trained]):
        raise FscilError(
            f"This protocol calls {len(seen)} classes new that the encoder was trained on: "
            f"{listing(seen, 5)}. Use its {len(history.classes)} base classes, or train on this "
            "protocol."
        )
    if in_test.any():
        names = [benchmark.images.ids[row] for row in benchmark.test[in_test]]
        raise FscilError(
            f"This split tests on {len(names)} images that the encoder was trained on: "
            f"{listing(names, 5)}. Evaluate the run's folder, which keeps its own split."
        )
