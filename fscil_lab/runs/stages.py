"""Session 0's training, with the earlier stage that a method may need first."""

import warnings
from dataclasses import replace
from typing import Any

from fscil_lab import storage
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.methods.method import Method
from fscil_lab.paths import cache_folder
from fscil_lab.runs.identity import training_identity
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.recipe import Network
from fscil_lab.training.trainer import Trainer, seeded

Trained = tuple[Network, dict[str, Any]]
"""A network, and the record of its training."""


def build_network(
    method: Method, benchmark: Benchmark, seed: int, earlier: Network | None
) -> Network:
    with seeded(seed):
        return method.build(method.build_encoder(), benchmark.protocol.base, earlier)


def train_network(method: Method, benchmark: Benchmark, trainer: Trainer) -> Trained:
    earlier, stage_record = None, None
    if (stage := method.earlier_stage(trainer.seed)) and method.epochs:
        build_network(method, benchmark, 0, None)  # absent weights should not cost a teacher's time
        earlier, stage_record = kept_stage(stage[0], benchmark, replace(trainer, seed=stage[1]))
    network = build_network(method, benchmark, trainer.seed, earlier)
    recipe = method.recipe(benchmark.labels[benchmark.base])
    log = trainer.fit(network, recipe, benchmark, benchmark.base, method.title)
    if log.done and (concern := method.concern(log.latest())):
        warnings.warn(concern, stacklevel=1)
    return network, {
        "title": method.title,
        "seconds": log.seconds,
        "compile_seconds": log.compile_seconds,
        "hardware": str(trainer.runtime),
        "precision": trainer.runtime.precision,
        "parameters": sum(p.numel() for p in network.parameters() if p.requires_grad),
        "curves": log.curves(),
        "earlier_stage": stage_record,
    }


def kept_stage(method: Method, benchmark: Benchmark, trainer: Trainer) -> Trained:
    """A teacher or a pre-training: trained once, and kept for every run that needs it."""
    identity = training_identity(method, benchmark, trainer.seed)
    path = cache_folder("stages", f"{method.name}-{identity}", "network.safetensors")
    checkpoint = Checkpoint(path.with_stem("checkpoint"), identity)
    with storage.locked(path):
        if not path.exists():
            network, record = train_network(
                method, benchmark, replace(trainer, checkpoint=checkpoint)
            )
            storage.write_tensors(path, "network", network.state_dict(), record)
            checkpoint.path.unlink(missing_ok=True)
    weights, record = storage.read_tensors(path, "network")
    network = build_network(method, benchmark, trainer.seed, None)
    network.load_state_dict(weights)
    return network, record
