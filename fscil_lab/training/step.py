"""One training step, written once and run eagerly, compiled, or as a CUDA graph."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fscil_lab.errors import FscilError
from fscil_lab.training.network import Batch, Network
from fscil_lab.training.optimizers import Optimizers
from fscil_lab.training.runtime import Runtime

if TYPE_CHECKING:
    from fscil_lab.methods.method import Method

WARM_UP_STEPS = 3


class Step:
    """Call it with a batch's views and labels; it returns the values called `names`."""

    def __init__(self, method: "Method", network: Network, runtime: Runtime, steps: int) -> None:
        self.method, self.network, self.runtime = method, network, runtime
        self.optimizers = Optimizers(method, network, runtime.device)
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
        self.epoch = torch.zeros((), dtype=torch.int64, device=runtime.device)
        self.names: list[str] = []
        self.compile_seconds = 0.0
        capturable = vars(type(method)).get("capturable", False)
        self._compile = capturable and runtime.compiles(steps)
        self._graph = capturable and runtime.graphs
        self._forward: Callable = self.forward
        self._prepared: dict[torch.Size, Callable[[Tensor, Tensor], Tensor]] = {}

    def forward(self, views: Tensor, labels: Tensor) -> tuple[Batch, dict[str, Tensor]]:
        device, dtype = self.runtime.device, self.runtime.dtype
        half = dtype != torch.float32
        with torch.autocast(device.type, dtype, cache_enabled=False) if half else nullcontext():
            batch = self.method.encode(self.network, views, labels, self.epoch)
        return batch, self.method.losses(batch)

    def learn(self, views: Tensor, labels: Tensor) -> Tensor:
        batch, terms = self._forward(views, labels)
        total = _total(terms)
        self.network.zero_grad()
        self.scaler.scale(total).backward()
        for optimizer in self.optimizers.all:
            self.scaler.step(optimizer)
        self.scaler.update()
        with torch.no_grad():
            self.method.after_step(batch)
            # A user's term may be there in some epochs only. In the others it counts as 0.
            self.names += [name for name in terms if name not in self.names]
            zero = total.new_zeros(())
            return torch.stack([terms.get(name, zero) for name in self.names])

    def __call__(self, views: Tensor, labels: Tensor) -> Tensor:
        if not (self._compile or self._graph):
            return self.learn(views, labels)
        if views.shape not in self._prepared:  # a short last batch, or the next image size
            started = time.perf_counter()
            self._prepared[views.shape] = self._prepare(views, labels)
            self.compile_seconds += time.perf_counter() - started
        return self._prepared[views.shape](views, labels)

    def close(self) -> None:
        """Free the graphs now. The collector might do so during a later capture, and spoil it."""
        self._prepared.clear()
        self._forward = self.forward

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a step changes."""
        network = self.network.state_dict()
        for name, parameter in self.network.encoder.named_parameters("encoder"):
            if not parameter.requires_grad:  # it comes again from the seed, or from its makers
                del network[name]
        groups = {"network": network, "optimizer": self.optimizers.state()}
        return {f"{group}.{name}": t for group in groups for name, t in groups[group].items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])

    def _prepare(self, views: Tensor, labels: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Compile and capture. Both take real steps, whose every trace is then undone."""
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        inputs = views.clone(), labels.clone()
        if self._compile:
            self._try_compiling(*inputs)
        work = partial(self.learn, *inputs)
        replay = capture(work) if self._graph else work
        self.restore(before)

        def run(views: Tensor, labels: Tensor) -> Tensor:
            # A graph reads the addresses that it was captured with.
            inputs[0].copy_(views)
            inputs[1].copy_(labels)
            return replay()

        return run

    def _try_compiling(self, views: Tensor, labels: Tensor) -> None:
        if not self._prepared:
            torch.compiler.reset()  # or a sweep's ninth run would pass the recompile limit
            self._forward = torch.compile(self.forward, dynamic=False)
        try:
            self.learn(views, labels)
        except torch._dynamo.exc.TorchDynamoException as error:
            warnings.warn(f"Compilation failed, so training runs eagerly: {error}", stacklevel=1)
            self._forward = self.forward


def _total(terms: dict[str, Tensor]) -> Tensor:
    values = list(terms.values()) if isinstance(terms, dict) else []
    if not values or not all(isinstance(term, Tensor) and term.dim() == 0 for term in values):
        raise FscilError('`losses` must return named scalar tensors, such as {"ce": loss.mean()}.')
    if not any(term.requires_grad for term in values):
        raise FscilError("No term of `losses` has a gradient, so nothing would be learnt.")
    return torch.stack(values).sum()


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record `work` as a CUDA graph, and return the function that replays it."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # lazy initialisation must happen before the capture
        for _ in range(WARM_UP_STEPS):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
