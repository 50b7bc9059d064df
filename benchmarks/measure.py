"""What the benchmarks share: a case, a clock, a memory gauge, and generated inputs."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Case:
    """Each side sets itself up, and returns the seconds of the part that counts."""

    about: str
    ours: Callable[[], float]
    baseline: Callable[[], float] | None = None
    tuned: bool = True
    """Run ours with the allocator settings of our command line and kernels."""


def once(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def typical(work: Callable[[], object], repeats: int = 7, warm_up: int = 1) -> float:
    """The median time."""
    return statistics.median([once(work) for _ in range(warm_up + repeats)][warm_up:])


def python(*arguments: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def scratch(name: str) -> Path:
    return Path(os.environ["FSCIL_LAB_CACHE"], name)


class PeakMemory:
    """Private memory of this process and its children. Mapped files, which the system can drop at
    any time, do not count."""

    def __enter__(self) -> "PeakMemory":
        self.peak_mb, self._done = 0.0, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self) -> None:
        process = psutil.Process()
        while True:
            try:
                parts = [p.memory_info() for p in (process, *process.children(recursive=True))]
                private = sum(part.rss - getattr(part, "shared", 0) for part in parts)
                self.peak_mb = max(self.peak_mb, private / 2**20)
            except psutil.Error:  # a child has just ended
                pass
            if self._done.wait(0.2):
                return

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


def photo_folder(count: int, size: tuple[int, int] = (500, 375), classes: int = 10) -> Path:
    """Different JPEG files with a photo's mix of shapes and grain, made once for all the cases."""
    import numpy as np
    from PIL import Image

    root = Path(os.environ["BENCHMARK_INPUTS"], f"{count} photos of {size[0]} in {classes}")
    if not root.exists():
        generator = np.random.default_rng(0)
        grain = Image.fromarray(generator.integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
        for index in range(count):
            shapes = Image.fromarray(generator.integers(256, size=(9, 12, 3), dtype=np.uint8))
            (folder := root / str(index % classes)).mkdir(parents=True, exist_ok=True)
            photo = Image.blend(shapes.resize(size, Image.Resampling.BILINEAR), grain, 0.08)
            photo.save(folder / f"{index}.jpg", quality=90)
    return root


def noise_benchmark(name: str, classes: int, each: int, side: int, tests: int = 1):
    """Random pixels under a real data set's name, which picks that data set's presets."""
    import numpy as np

    from fscil_lab.datasets.benchmark import Benchmark, Catalog
    from fscil_lab.datasets.protocol import Protocol
    from fscil_lab.images.source import ArrayImages

    rows = np.arange(classes * (each + tests))
    pixels = np.random.default_rng(0).integers(256, size=(len(rows), side, side, 3), dtype=np.uint8)
    images, tested = ArrayImages(pixels, list(map(str, rows))), rows < classes * tests
    names = list(map(str, range(classes)))
    catalog = Catalog(name, "noise", names, images, rows % classes, rows[~tested], rows[tested])
    return Benchmark.of(catalog, Protocol.fit(classes, classes * 3 // 5, classes // 20, 5))
