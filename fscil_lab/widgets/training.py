"""The live training panel: progress, each loss term, and a Stop button."""

import asyncio
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar

import ipywidgets as w

from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.methods import MethodLike
from fscil_lab.plots.losses import loss_figure
from fscil_lab.runs import sweeps
from fscil_lab.runs import train as training
from fscil_lab.training.callbacks import Callback, Stopped
from fscil_lab.training.log import Log
from fscil_lab.widgets.panel import DRAWING, Picture, row

DRAWING_SHARE = 0.08  # of the training time that redrawing the curves may take


class _PanelCallback(Callback):
    def __init__(self, panel: "TrainingPanel") -> None:
        super().__init__()
        self.panel, self.draw_at = panel, 0.0

    def announce(self, text: str) -> None:
        self.panel.heading.value = text

    def update(self, log: Log) -> None:
        panel, started = self.panel, time.perf_counter()
        panel.bar.value = log.done / log.steps
        terms = ", ".join(f"{name} {value:.3f}" for name, value in log.latest().items())
        left = log.seconds / log.done * (log.steps - log.done)
        panel.say(f"{log.title}: step {log.done} of {log.steps}, about {left:.0f} s left; {terms}")
        if started >= self.draw_at or log.done == log.steps:
            with DRAWING:
                figure = loss_figure([(log.title, log.curves())], panel.caption, log.epochs)
                panel.image.value = figure.picture()
            self.draw_at = started + (time.perf_counter() - started) / DRAWING_SHARE


class TrainingPanel(Picture):
    """Runs `job(callback)` in a thread, since a busy kernel might not hear the Stop button.

    `await panel` in the next cell gives its value or its error, so Run All keeps its order. From
    ipykernel 7.4 on, clicks are still heard while a cell awaits; before that, interrupt the kernel.
    """

    _latest: ClassVar["TrainingPanel | None"] = None

    def __init__(self, job: Callable[[Callback], Any], caption: str) -> None:
        self.job, self.caption = job, caption
        self.bar = w.FloatProgress(max=1.0)
        self.heading = w.Label()
        self.button = w.Button(description="Stop")
        self.button.on_click(lambda _: self.stop() if self.running else self.start())
        super().__init__(row(self.button, self.bar, self.heading))
        self._ended = threading.Event()
        self.start()

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def start(self) -> None:
        """Start, or resume from the checkpoint. A panel that is still training is stopped first."""
        if (other := TrainingPanel._latest) and other.running:
            other.stop()
            other._ended.wait()
        TrainingPanel._latest = self
        self._callback, self._ended = _PanelCallback(self), threading.Event()
        self._value: Any = None
        self._error: BaseException | None = None
        self.button.description = "Stop"
        self.say("Preparing the images…")
        threading.Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        self._callback.stop.set()

    def _work(self) -> None:
        try:
            self._value = self.job(self._callback)
        except Stopped as stopped:
            self._error = stopped
            self.say("Stopped, and saved. Resume goes on from here.")
        except BaseException as error:
            self._error = error
            self.show_error(error)
        else:
            self.bar.value = 1.0
            self.say("Finished.")
        resumable = isinstance(self._error, Stopped)
        self.button.description = "Resume" if resumable else "Stop"
        self.button.disabled = not resumable
        self._ended.set()

    def wait(self) -> Any:
        """The job's value, or its error, once it has ended."""
        self._ended.wait()
        if self._error:
            raise self._error
        return self._value

    async def _waiting(self) -> Any:
        try:
            while self.running:
                await asyncio.sleep(0.05)
        except (asyncio.CancelledError, KeyboardInterrupt):  # interrupting the kernel stops it too
            self.stop()
            raise
        return self.wait()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._waiting().__await__()


def train(
    benchmark: BenchmarkLike,
    method: MethodLike | Sequence[MethodLike],
    preset: str = "quick",
    seed: int = 0,
    **options: Any,
) -> TrainingPanel:
    """`fscil_lab.train`, with the same arguments, in a panel with loss curves and a Stop button.

    `await panel` in the next cell gives the run; for a list of methods, the list of runs.
    """
    benchmark = as_benchmark(benchmark)

    def job(callback: Callback) -> Any:
        def one(chosen: Any) -> Any:
            return training.train(benchmark, chosen, preset, seed, progress=callback, **options)

        return [one(each) for each in method] if isinstance(method, list | tuple) else one(method)

    return TrainingPanel(job, f"Training on {benchmark.title}, {preset} preset, seed {seed}.")


def sweep(
    benchmark: BenchmarkLike, method: Any, grid: Any = None, preset: str = "quick", **options: Any
) -> TrainingPanel:
    """`fscil_lab.sweep`, with the same arguments, in a panel. `await panel` gives the sweep."""
    benchmark = as_benchmark(benchmark)

    def job(callback: Callback) -> Any:
        return sweeps.sweep(benchmark, method, grid, preset, progress=callback, **options)

    return TrainingPanel(job, f"A sweep on {benchmark.title}, {preset} preset.")
