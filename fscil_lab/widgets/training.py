"""The live training panel: progress, each loss term, a Stop button, and then the results."""

import asyncio
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from html import escape
from typing import Any, ClassVar

import ipywidgets as w
from IPython.display import HTML, display

from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.errors import FscilError
from fscil_lab.images.cards import data_uri
from fscil_lab.methods import MethodLike, as_method
from fscil_lab.plots.losses import loss_figure
from fscil_lab.runs import sweeps
from fscil_lab.runs import train as training
from fscil_lab.runs.many import Failure
from fscil_lab.training.callbacks import Callback, Stopped
from fscil_lab.training.log import Log
from fscil_lab.widgets import kernel
from fscil_lab.widgets.panel import RED, Picture, row

DRAWING_SHARE = 0.015  # of the training time that redrawing the curves may take
FIRST_STAGE_SHARE = 0.25  # of a run's part of the bar
Show = Callable[[Any], Any]


class Paused(Stopped):
    """Ends a waiting cell, and the cells after it, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        return []


class _PanelCallback(Callback):
    def __init__(self, panel: "TrainingPanel") -> None:
        super().__init__()
        self.panel, self.draw_at, self.say_at = panel, 0.0, 0.0
        self.log: Log | None = None
        self.finished, self.count, self.lead = 0, 1, 0.0

    def announce(self, text: str) -> None:
        self.panel.say(text)

    def next_run(self, name: str, number: int, count: int) -> None:
        self.panel.heading.value = f"{number} of {count}: {name}" if count > 1 else name
        self.finished, self.count, self.lead = number - 1, count, 0.0
        self._advance(0)

    def _advance(self, share: float) -> None:
        self.panel.bar.value = max(self.panel.bar.value, (self.finished + share) / self.count)

    def update(self, log: Log) -> None:
        done, self.log = log.done / log.steps, log
        if done < 1 and time.perf_counter() < self.say_at:
            return
        self.say_at = time.perf_counter() + 1  # the browser repaints on the cores that train
        if log.session < 0:
            self.lead = FIRST_STAGE_SHARE
        self._advance(self.lead * done if log.session < 0 else self.lead + (1 - self.lead) * done)
        terms = ", ".join(f"{name} {value:.3f}" for name, value in log.latest().items())
        left = log.seconds / log.done * (log.steps - log.done)
        steps = f"step {log.done} of {log.steps}, about {left:.0f} s left"
        self.panel.say(f"{log.title}: {steps}; {terms}")
        if time.perf_counter() >= self.draw_at:
            self.draw()

    def draw(self) -> None:
        if (log := self.log) is not None:
            started = time.thread_time()
            figure = loss_figure([(log.title, log.curves())], self.panel.caption, log.epochs)
            self.panel.image.value = figure.picture()
            self.draw_at = time.perf_counter() + (time.thread_time() - started) / DRAWING_SHARE


class TrainingPanel(Picture):
    """Runs `job(callback)` in a thread, so that the notebook and its other panels go on working.

    `show(value)` makes what appears under it in the end. `await panel` in a later cell gives the
    value, or the error. Before ipykernel 7.4, no click is heard during that wait.
    """

    still = "In JupyterLab, this cell trains, with live curves and a Stop button."
    _latest: ClassVar["TrainingPanel | None"] = None

    def __init__(self, job: Callable[[Callback], Any], caption: str, show: Show | None) -> None:
        self.job, self.caption, self.show = job, caption, show
        self.bar, self.heading = w.FloatProgress(max=1.0), w.Label()
        self.heading.add_class("mathjax_ignore").add_class("tex2jax_ignore")
        self.button = w.Button(description="Stop")
        self.button.on_click(lambda _: self.stop() if self.running else self.start())
        super().__init__(row(self.button, self.bar, self.heading))
        self._ended, self._outputs = threading.Event(), list[Any]()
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
        self.results = ""
        self.button.description, self.bar.value = "Stop", 0
        self.say("Preparing the images…")
        threading.Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        self._callback.stop.set()

    def _work(self) -> None:
        try:
            self._value = self.job(self._callback)
            if failures := getattr(self._value, "failures", ()):
                # With some of its runs missing, a sweep's results would only mislead.
                self._fail("\n".join([f"{len(failures)} run(s) failed.", *failures]))
            else:
                self._publish(_as_html(self.show(self._value)) if self.show else "")
                self.bar.value = 1.0
                self.say("Finished.")
        except Stopped as stopped:
            self._error = Paused(*stopped.args)
            self.say("Stopped, and saved. Press Resume to go on from here.")
        except BaseException as error:
            self._error = error
            self._fail(Failure.of(error).reason)
        resumable = isinstance(self._error, Stopped)
        self.button.description = "Resume" if resumable else "Stop"
        self.button.disabled = not resumable
        try:
            self._callback.draw()
        finally:
            self._ended.set()

    def _fail(self, reason: str) -> None:
        self.say(reason, RED)
        self.bar.bar_style, self.image.value, self._callback.log = "danger", b"", None
        self.still = reason

    def _publish(self, results: str) -> None:
        """In an output of their own, which a saved notebook keeps."""
        self.results = results
        for output in self._outputs:
            output.update(HTML(results))

    def _ipython_display_(self) -> None:
        waits = self.show and kernel.unattended()  # so that the saved output holds the results
        if waits and (failures := getattr(self.wait(), "failures", ())):
            raise FscilError("\n".join(failures))
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        if self.show:
            self._outputs.append(display(HTML(self.results), display_id=True))
            self._publish(self.results)  # if they came just now

    def wait(self) -> Any:
        """The job's value, or its error, once it has ended."""
        self._ended.wait()
        if self._error:
            raise self._error
        return self._value

    async def _waiting(self) -> Any:
        try:
            with kernel.controls_alive():
                while self.running:
                    await asyncio.sleep(0.05)
        except (asyncio.CancelledError, KeyboardInterrupt):  # interrupting the kernel stops it too
            self.stop()
            raise
        if isinstance(self._error, Stopped):
            print("Training is stopped. Press Resume above, and then run this cell again.")
        return self.wait()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._waiting().__await__()


def _as_html(shown: Any) -> str:
    """A figure, a table, anything else, or a list of them."""
    if isinstance(shown, list | tuple) and not hasattr(shown, "_repr_html_"):
        return "".join(map(_as_html, shown))
    if hasattr(shown, "_repr_png_"):
        return f'<p><img alt="" src="{data_uri(shown._repr_png_(), "png")}"></p>'
    markup = shown._repr_html_() if hasattr(shown, "_repr_html_") else None
    return markup or f"<pre>{escape(repr(shown))}</pre>"


def train(
    benchmark: BenchmarkLike,
    method: MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike],
    preset: str = "quick",
    seed: int = 0,
    show: Show | None = None,
    **options: Any,
) -> TrainingPanel:
    """`fscil_lab.train`, with the same arguments, in a panel with loss curves and a Stop button.

    It trains in the background, and `await panel` in a later cell gives the run. A list of methods
    gives a list of runs, and a mapping from names to methods gives one from names to runs. If there
    is a function to `show` that value, such as `fscil_lab.compare`, its answer appears in the end.
    """
    benchmark = as_benchmark(benchmark)

    def job(callback: Callback) -> Any:
        given: Any = method.values() if isinstance(method, Mapping) else method
        several = isinstance(method, Mapping | list | tuple)
        methods, runs = [as_method(each) for each in (given if several else [given])], []
        names = list(method) if isinstance(method, Mapping) else sweeps.names_of(methods)
        for number, (name, each) in enumerate(zip(names, methods, strict=True), 1):
            callback.next_run(name, number, len(methods))
            runs.append(training.train(benchmark, each, preset, seed, progress=callback, **options))
        if isinstance(method, Mapping):
            return dict(zip(names, runs, strict=True))
        return runs if several else runs[0]

    return TrainingPanel(job, f"Training on {benchmark.title}, {preset} preset, seed {seed}.", show)


def sweep(
    benchmark: BenchmarkLike,
    method: Any,
    grid: Any = None,
    preset: str = "quick",
    show: Show | None = None,
    **options: Any,
) -> TrainingPanel:
    """`fscil_lab.sweep`, with the same arguments, in a panel. `show` is as for `widgets.train`."""
    benchmark = as_benchmark(benchmark)

    def job(callback: Callback) -> Any:
        return sweeps.sweep(benchmark, method, grid, preset, progress=callback, **options)

    return TrainingPanel(job, f"A sweep on {benchmark.title}, {preset} preset.", show)
