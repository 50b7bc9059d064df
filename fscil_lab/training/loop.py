"""The one training loop. Every method, teacher and later session runs through `fit`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import torch
from torch import Tensor

from fscil_lab.devices import seed_device, setting
from fscil_lab.training.callbacks import Callback, Stopped, deferred_interrupt
from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.loader import Loader
from fscil_lab.training.log import Log
from fscil_lab.training.network import Network
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.step import Step

REPORT_SECONDS = 0.25
SAVE_SECONDS = 5.0  # what a kill can cost, unless saving itself is slow


def fit(
    network: Network,
    loader: Loader,
    runtime: Runtime,
    log: Log | None = None,
    callback: Callback | None = None,
    checkpoint: Checkpoint | None = None,
) -> Log:
    """Train `network` in place by the loader's method, resuming from `checkpoint` if it exists."""
    callback, method = callback or Callback(), loader.method
    log = log or Log(method.label, method.epochs, loader.steps_per_epoch)
    network.to(runtime.device).train(not method.freeze_batchnorm)
    if method.encoder_lr == 0:
        network.encoder.eval().requires_grad_(False)
    step = Step(method, network, runtime, log.steps)
    if checkpoint:
        checkpoint.restore(step, log)

    unread: list[Tensor] = []
    reported = time.perf_counter()
    save_at = reported + SAVE_SECONDS
    with (
        deferred_interrupt() as interrupted,
        training_on(runtime.device),
        closing(callback),
        closing(step),
    ):
        for values in _take_steps(step, loader, log.done):
            unread.append(values.clone())  # a graph writes over its output

            stopping = interrupted.is_set() or callback.stop.is_set()
            ending = stopping or log.done + len(unread) == log.steps
            if ending or time.perf_counter() > reported + REPORT_SECONDS:
                log.extend(step.names, unread)  # refuses a loss that is not finite
                unread.clear()
                now = time.perf_counter()
                log.seconds += now - reported - (step.compile_seconds - log.compile_seconds)
                log.compile_seconds, reported = step.compile_seconds, now
                callback.update(log)
                if checkpoint and (ending or now > save_at):
                    checkpoint.save(step, log)
                    save_at = now + max(SAVE_SECONDS, 30 * (time.perf_counter() - now))
            if stopping:
                break
    if log.done < log.steps:
        raise Stopped(f"Stopped at step {log.done} of {log.steps}. Run it again to resume.")
    network.zero_grad()
    network.eval()
    return log


def _take_steps(step: Step, loader: Loader, done: int) -> Iterator[Tensor]:
    """Take the steps that remain, and yield each one's loss terms."""
    first_epoch, first = divmod(done, loader.steps_per_epoch)
    for epoch in range(first_epoch, loader.method.epochs):
        step.epoch.fill_(epoch)
        for index, (views, labels) in enumerate(loader.epoch(epoch, first), first):
            within = (index + 0.5) / loader.steps_per_epoch
            step.optimizers.set_lr(loader.method.lr_multiplier(epoch, within))
            # Dropout and the like then repeat after a resume, with no generator state to save.
            seed_device(loader.device, hash((loader.seed, epoch, index)) % 2**32)
            yield step(views, labels)
        first = 0


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    """Set up torch for training, and leave the caller's generator and flags as they were."""
    with ExitStack() as stack:
        others = [] if device.type == "cpu" else [device]
        stack.enter_context(torch.random.fork_rng(others, device_type=device.type))
        stack.enter_context(torch.enable_grad())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(setting(torch.backends.cudnn, "benchmark", True))
        yield
