"""How one run is trained: device, seed, progress and checkpoints, for each of its sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch

from fscil_lab.data.benchmark import Benchmark
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.control import Watcher
from fscil_lab.training.feed import Feed
from fscil_lab.training.log import Log
from fscil_lab.training.loop import fit
from fscil_lab.training.recipe import Network, Recipe
from fscil_lab.training.runtime import Runtime


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw initial weights from a seed, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Trainer:
    runtime: Runtime
    seed: int
    watcher: Watcher = field(default_factory=Watcher)
    checkpoint: Checkpoint | None = None

    def fit(
        self,
        network: Network,
        recipe: Recipe,
        benchmark: Benchmark,
        rows: np.ndarray,
        title: str,
        session: int = 0,
    ) -> Log:
        """Train on some rows. The network ends on the CPU, in evaluation mode."""
        labels, seed = benchmark.labels[rows], self.seed + session * 2**32
        feed = Feed(recipe, benchmark.images, rows, labels, seed, self.runtime.device)
        checkpoint = self.checkpoint and self.checkpoint.of_session(session)
        title += f", session {session}" if session else ""
        log = fit(network, feed, self.runtime, title, self.watcher, checkpoint)
        network.cpu()
        return log
