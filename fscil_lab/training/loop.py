"""The one training loop. Every method, teacher and later session runs through `fit`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import torch
from torch import Tensor

from fscil_lab.training.checkpoint import Checkpoint
from fscil_lab.training.control import Stopped, Watcher, deferred_interrupt
from fscil_lab.training.feed import Feed
from fscil_lab.training.log import Log
from fscil_lab.training.recipe import Network
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.step import Step

REPORT_SECONDS = 0.25
SAVE_SECONDS = 5.0  # what a kill can cost, unless saving itself is slow


def fit(
    network: Network,
    feed: Feed,
    runtime: Runtime,
    title: str = "training",
    watcher: Watcher | None = None,
    checkpoint: Checkpoint | None = None,
) -> Log:
    """Train `network` in place by the feed's recipe, resuming from `checkpoint` if it exists."""
    watcher = watcher or Watcher()
    log = Log(title, feed.recipe.epochs, feed.steps_per_epoch)
    network.to(runtime.device).train(not feed.recipe.frozen_statistics)
    step = Step(feed.recipe, network, runtime, log.steps)
    if checkpoint:
        checkpoint.restore(step, log)

    unread: list[Tensor] = []
    reported = time.perf_counter()
    save_at = reported + SAVE_SECONDS
    with deferred_interrupt() as interrupted, _training_on(runtime.device), closing(watcher):
        for values in _take_steps(step, feed, log.done):
            unread.append(values.clone())  # a graph writes over its output

            stopping = interrupted.is_set() or watcher.stop.is_set()
            ending = stopping or log.done + len(unread) == log.steps
            if ending or time.perf_counter() > reported + REPORT_SECONDS:
                log.extend(step.names, unread)  # refuses a loss that is not finite
                unread.clear()
                now = time.perf_counter()
                log.seconds += now - reported - (step.compile_seconds - log.compile_seconds)
                log.compile_seconds, reported = step.compile_seconds, now
                watcher.update(log)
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


def _take_steps(step: Step, feed: Feed, done: int) -> Iterator[Tensor]:
    """Take the steps that remain, and yield each one's loss terms."""
    first_epoch, first = divmod(done, feed.steps_per_epoch)
    for epoch in range(first_epoch, feed.recipe.epochs):
        step.epoch.fill_(epoch)
        for index, (views, labels) in enumerate(feed.epoch(epoch, first), first):
            step.optimizers.set_rate(feed.recipe.rate(epoch, (index + 0.5) / feed.steps_per_epoch))
            # Dropout and the like then repeat after a resume, with no generator state to save.
            torch.default_generator.manual_seed(hash((feed.seed, epoch, index)) % 2**32)
            yield step(views, labels)
        first = 0


@contextmanager
def _training_on(device: torch.device) -> Iterator[None]:
    """Set up torch for training, and leave the caller's generator and flags as they were."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.enable_grad())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True))
        yield
