"""How a run is computed. Unlike a method's settings, this may change when a run resumes."""

import importlib.util
import shutil
from dataclasses import dataclass

import torch

from fscil_lab.devices import describe, pick_device, training_dtype
from fscil_lab.errors import check_choice

PRECISIONS = ("bfloat16", "float16", "float32")
WORTH_COMPILING = 5_000  # steps; compiling takes about 40 s, and a short run never earns it back


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    compile: bool | None = None
    """None compiles long runs on CUDA, where a compiler is present."""
    graph: bool = True
    """Replay the step as one CUDA graph, on CUDA."""

    @classmethod
    def pick(
        cls, device: str | torch.device | None = None, precision: str | None = None
    ) -> "Runtime":
        device = pick_device(device)
        if precision is None:
            return cls(device, training_dtype(device))
        check_choice("precision", precision, PRECISIONS)
        return cls(device, getattr(torch, precision))

    def compiles(self, steps: int) -> bool:
        if self.compile is not None:
            return self.compile
        return (
            self.device.type == "cuda"
            and steps >= WORTH_COMPILING
            and importlib.util.find_spec("triton") is not None  # absent on Windows
            and any(map(shutil.which, ("gcc", "clang")))
        )

    @property
    def graphs(self) -> bool:
        # float16 needs loss scaling, which decides on the host whether to take each step.
        return self.graph and self.device.type == "cuda" and self.dtype != torch.float16

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        return f"{describe(self.device)}, {self.precision}"
