"""Saving and restoring a run in mid-training, on any device."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from fscil_lab import storage
from fscil_lab.errors import FscilError
from fscil_lab.training.log import Log
from fscil_lab.training.step import Step


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: str
    """Of the run, so that another run's file is never taken up."""

    def of_session(self, session: int) -> "Checkpoint":
        """For methods that go on training after session 0."""
        return (
            replace(self, path=self.path.with_stem(f"{self.path.stem}-{session}"))
            if session
            else self
        )

    def save(self, step: Step, log: Log) -> None:
        about = {
            "identity": self.identity,
            "done": log.done,
            "seconds": log.seconds,
            "names": log.names,
            "scaler": step.scaler.state_dict(),
        }
        tensors = step.state() | {"log": torch.from_numpy(log.values)}
        storage.write_tensors(self.path, "checkpoint", tensors, about)

    def restore(self, step: Step, log: Log) -> None:
        """Take up where the file left off, if there is one."""
        if not self.path.exists():
            return
        try:
            tensors, about = storage.read_tensors(self.path, "checkpoint")
            log.values = tensors.pop("log").numpy()
            shapes = {name: tensor.shape for name, tensor in step.state().items()}
            if about["identity"] != self.identity or shapes != {
                n: t.shape for n, t in tensors.items()
            }:
                raise FscilError(f"The checkpoint {self.path} belongs to another run.")
        except FscilError as error:
            raise FscilError(f"{error} Delete it to train from the start.") from None
        step.restore(tensors)
        step.names = list(about["names"])
        if about["scaler"]:
            step.scaler.load_state_dict(about["scaler"])
        log.done, log.seconds, log.names = about["done"], about["seconds"], about["names"]
