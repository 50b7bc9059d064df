"""Session 0's training, with the first stage that a method may need, and its way on from there."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from fscil_lab import storage
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.devices import borrowed_generator
from fscil_lab.errors import FscilError
from fscil_lab.features.features import Features
from fscil_lab.heads import OWN, as_head
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.methods.building import build_network
from fscil_lab.methods.interfaces import Episodic, Incremental, OwnHead, Stage, TwoStage
from fscil_lab.methods.later_sessions import LaterSession
from fscil_lab.methods.method import Method
from fscil_lab.paths import cache_folder
from fscil_lab.runs.identity import Frozen
from fscil_lab.runs.records import TrainingRecord
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.network import Network
from fscil_lab.training.trainer import Trainer, seeded

Trained = tuple[Network, TrainingRecord]


def seeded_network(method: Method, classes: int, seed: int) -> Network:
    with borrowed_generator(), seeded(seed):
        return build_network(method, classes)


def first_stage(method: Method, seed: int) -> Stage | None:
    return method.first_stage(seed) if isinstance(method, TwoStage) and method.epochs else None


def untrained_network(method: Method, classes: int) -> Network:
    """As a step needs it, an untrained teacher included: for timing."""
    network = seeded_network(method, classes, 0)
    if isinstance(method, TwoStage) and (stage := first_stage(method, 0)):
        method.take_over(network, untrained_network(stage.method, classes), {})
    return network


def as_the_loop_follows(method: Method, labels: np.ndarray) -> Method:
    """The settings of session 0's own stage, given its images' labels."""
    method = method.second_stage() if isinstance(method, TwoStage) else method
    return method.sized_for(labels) if isinstance(method, Episodic) else method


@dataclass(frozen=True)
class BaseSession:
    benchmark: Benchmark
    trainer: Trainer
    precision: str | None = None
    """As it was asked for."""
    force: bool = False

    def train(self, method: Method) -> Trained:
        benchmark, trainer, earlier = self.benchmark, self.trainer, None
        method.check_step(min(method.batch_size, len(benchmark.base)))
        # Built first, so that a network that cannot work does not cost a teacher's time.
        network = seeded_network(method, benchmark.protocol.base, trainer.seed)
        if isinstance(method, TwoStage) and (stage := first_stage(method, trainer.seed)):
            its_trainer = replace(trainer, seed=stage.seed, first_stage=True)
            first, earlier = replace(self, trainer=its_trainer).kept(stage.method)
            last_terms = {name: curve[-1] for name, curve in earlier["curves"].items() if curve}
            with seeded(trainer.seed):
                method.take_over(network, first, last_terms)
        followed = as_the_loop_follows(method, benchmark.labels[benchmark.base])
        log = trainer.fit(network, followed, benchmark, benchmark.base)
        return network, TrainingRecord(
            title=method.title,
            seconds=log.seconds,
            compile_seconds=log.compile_seconds,
            hardware=str(trainer.runtime),
            precision=trainer.runtime.precision,
            parameters=sum(p.numel() for p in network.parameters() if p.requires_grad),
            curves=log.curves(),
            earlier_stage=earlier,
        )

    def kept(self, method: Method) -> Trained:
        """A teacher or a pre-training: trained once, and kept for every run that needs it."""
        frozen, seed = Frozen.of(method), self.trainer.seed
        if frozen.doubt:
            return replace(self, trainer=replace(self.trainer, checkpoint=None)).train(method)
        identity = frozen.training_identity(self.benchmark, seed, self.precision)
        path = cache_folder("stages", f"{method.name}-{identity}", "network.safetensors")
        checkpoint = Checkpoint(path.with_stem("checkpoint"), identity)
        with storage.locked(path):
            with contextlib.suppress(FscilError):  # an absent or damaged one is made anew
                if not self.force:
                    weights, record = storage.read_tensors(path, "network")
                    network = seeded_network(method, self.benchmark.protocol.base, seed)
                    network.load_state_dict(weights, strict=False)  # less its own teacher, if any
                    return network.eval(), record  # type: ignore[return-value]
            trained = replace(self, trainer=replace(self.trainer, checkpoint=checkpoint)).train(
                method
            )
            storage.write_tensors(path, "network", trained[0].state_dict(), trained[1])
            checkpoint.path.unlink(missing_ok=True)
        return trained


def learner_of(
    method: Method, network: Network, features: Features, trainer: Trainer, trained: dict
) -> Learner:
    """How a trained method goes through the later sessions. It adds to `trained` what it trains."""
    if method.head == OWN and isinstance(method, Incremental):
        return LaterSession(method, network, features, trainer, trained)
    if method.head == OWN and isinstance(method, OwnHead):
        return FrozenLearner(features, method.own_head(network, features.benchmark.protocol))
    return FrozenLearner(features, as_head(method.head))
