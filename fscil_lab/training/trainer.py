"""How one run is trained: device, seed, progress and checkpoints, for each of its sessions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.training.callbacks import Callback
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.loader import Loader
from fscil_lab.training.log import Log
from fscil_lab.training.loop import fit
from fscil_lab.training.network import Network
from fscil_lab.training.runtime import Runtime

if TYPE_CHECKING:
    from fscil_lab.methods.method import Method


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
    callback: Callback = field(default_factory=Callback)
    checkpoint: Checkpoint | None = None
    run: str = "run"
    first_stage: bool = False

    def fit(
        self,
        network: Network,
        method: "Method",
        benchmark: Benchmark,
        rows: np.ndarray,
        session: int = 0,
    ) -> Log:
        """Train on some rows. The network ends on the CPU, in evaluation mode."""
        labels, seed = benchmark.labels[rows], self.seed + session * 2**32
        loader = Loader(method, benchmark.images, rows, labels, seed, self.runtime.device)
        checkpoint = self.checkpoint and self.checkpoint.of_session(session)
        title = method.label + (f", session {session}" if session else "")
        stage = -1 if self.first_stage else session
        log = Log(title, method.epochs, loader.steps_per_epoch, self.run, stage)
        fit(network, loader, self.runtime, log, self.callback, checkpoint)
        network.cpu()
        return log
