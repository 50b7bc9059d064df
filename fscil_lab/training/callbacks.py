"""Watching and stopping a run: a progress bar, a Stop button, Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fscil_lab.errors import FscilError
from fscil_lab.training.log import Log


class Stopped(FscilError):
    """Training was stopped on request. Its checkpoint is saved."""


class Callback:
    """Follows a run as it trains. Subclass it, and pass an instance as `progress=`.

    It is also the way to another logger: `update` gets every step's terms, as `log.values` with
    `log.names`, and `log.run` and `log.session` say whose they are.

    This one is silent. Setting the event `stop` ends the run at its next step, with a checkpoint.
    """

    def __init__(self) -> None:
        self.stop = threading.Event()

    def update(self, log: Log) -> None:
        """Called a few times a second: `log.done` of `log.steps`, and `log.latest()` terms."""

    def announce(self, text: str) -> None:
        """Called with news between stages, such as that a stored run is reused."""

    def next_run(self, name: str, number: int, count: int) -> None:
        """Called before each of several runs, with its `name` and its `number` from 1."""
        self.announce(f"Run {number} of {count}: {name}")

    def close(self) -> None:
        """Called when a stage of training ends, for whatever reason."""


class ProgressBar(Callback):
    """Shows progress and each loss term on standard error."""

    bar: tqdm | None = None

    def update(self, log: Log) -> None:
        if self.bar is None:
            self.bar = tqdm(
                total=log.steps,
                initial=log.done,
                desc=log.title,
                unit="step",
                mininterval=0.2 if sys.stderr.isatty() else 5,  # spare a job's log file
            )
        epoch = f"{-(-log.done // log.steps_per_epoch)}/{log.epochs}"
        self.bar.set_postfix({"epoch": epoch} | log.latest(), refresh=False)
        self.bar.update(log.done - self.bar.n)

    def announce(self, text: str) -> None:
        print(text, file=sys.stderr)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


def as_callback(progress: bool | Callback) -> Callback:
    return progress if isinstance(progress, Callback) else ProgressBar() if progress else Callback()


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Hold back Ctrl-C until the block ends, as half a step cannot be saved. A second one acts."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed.is_set():
        raise KeyboardInterrupt
