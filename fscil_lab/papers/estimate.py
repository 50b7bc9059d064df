"""A rough training time for a run whose data may not even be here."""

import time

import numpy as np

from fscil_lab.images.source import ArrayImages
from fscil_lab.methods import Method, presets
from fscil_lab.runs.stages import as_the_loop_follows, first_stage, untrained_network
from fscil_lab.training.loader import Loader
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.step import Step

# Training images of a base class.
IMAGES = {"cifar100": 500, "miniimagenet": 500, "cub200": 30, "plantvillage": 100}
IMAGES |= {"cotton": 5, "soy": 5}
TIMED_PIXELS = {"cpu": 2**16, "mps": 2**18, "cuda": 2**20}  # in a timed batch
TIMED_SIDE, TIMED_CLASSES = 96, 4


class Stopwatch:
    """Time grows with the pixels of a batch, so a small step on noise stands for the real ones."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = Runtime(runtime.device, runtime.dtype, compile=False)
        self._per_pixel: dict[tuple, float] = {}
        self._stages: set[str] = set()

    def seconds(self, method: Method, dataset: str, classes: int) -> float:
        """Session 0, and its earlier stage unless another run here has counted that."""
        labels = np.arange(classes).repeat(min(IMAGES[dataset], method.train_images or 10**9))
        followed, stage = as_the_loop_follows(method, labels), first_stage(method, 0)
        images = followed.epochs * sum(map(len, followed.batches(labels, np.random.default_rng(0))))
        costly = ("backbone", "teacher", "rotations", "virtual", "views")
        kind = method.name, *(getattr(method, setting, None) for setting in costly)
        if kind not in self._per_pixel:
            self._per_pixel[kind] = self._time(method)
        seconds = images * np.square(followed.image_sizes).mean() * self._per_pixel[kind]
        if stage and (key := repr((stage.method, dataset, classes))) not in self._stages:
            self._stages.add(key)
            seconds += self.seconds(stage.method, dataset, classes)
        return seconds

    def _time(self, method: Method) -> float:
        device, side = self.runtime.device, min(method.image_size, TIMED_SIDE)
        rows = np.arange(max(2 * TIMED_CLASSES, TIMED_PIXELS[device.type] // side**2))
        method = method.replace(
            **presets.sizes(side, side, side), pretrained=False, size_schedule=()
        )
        noise = np.random.default_rng(0).integers(256, size=(len(rows), side, side, 3))
        images, labels = ArrayImages(noise.astype(np.uint8), []), rows % TIMED_CLASSES
        loader = Loader(as_the_loop_follows(method, labels), images, rows, labels, 0, device)
        loader.chunk = 1
        step = Step(
            loader.method,
            untrained_network(method, TIMED_CLASSES).to(device),
            self.runtime,
            steps=2,
        )
        batch = next(loader.epoch(0))
        step(*batch).cpu()  # the first pays for setting up
        started = time.perf_counter()
        step(*batch).cpu()
        return (time.perf_counter() - started) / (loader.batch_size * side**2)
