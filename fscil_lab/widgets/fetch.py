"""The button that downloads CIFAR-100."""

import threading
from collections.abc import Callable

import ipywidgets as w

from fscil_lab.datasets import cifar100, registry
from fscil_lab.errors import FscilError
from fscil_lab.paths import data_folders
from fscil_lab.widgets.panel import Picture, row


class Fetch(Picture):
    still = "In JupyterLab, a button here fetches CIFAR-100 (170 MB)."

    def __init__(self, then: Callable[[], None] | None = None) -> None:
        self.then = then
        self.button = w.Button(description="Fetch CIFAR-100 (170 MB)", layout={"width": "220px"})
        self.bar = w.FloatProgress(max=1.0, layout={"display": "none"})
        super().__init__(row(self.button, self.bar))
        self.button.on_click(self.start)
        if registry.available("cifar100"):
            self.button.layout.display, self.still = "none", "CIFAR-100 is on this machine."
            self.say(self.still)

    def start(self, _: object = None) -> None:
        if not self.button.disabled:
            self.button.disabled, self.bar.layout.display = True, None
            self.say("Connecting…")
            self.thread = threading.Thread(target=self._work, daemon=True)
            self.thread.start()

    def _report(self, done: int, total: int) -> None:
        if (share := round(min(1, done / total), 2)) > self.bar.value:
            self.bar.value = share
            self.say(f"{min(done, total) / 1e6:.0f} of {total / 1e6:.0f} MB")

    def _work(self) -> None:
        try:
            if not registry.available("cifar100"):
                cifar100.fetch(data_folders()[0], self._report)
            if self.then:
                self.then()
        except (FscilError, OSError) as error:
            self.show_error(error)
            self.button.disabled, self.bar.value = False, 0
        else:
            self.button.layout.display = "none"
            self.say(
                "CIFAR-100 is here. From now on, every lesson that you run shows its pictures."
            )
        self.bar.layout.display = "none"


def fetch_cifar100(then: Callable[[], None] | None = None) -> Fetch:
    """A button that downloads CIFAR-100, with a progress bar, and `then` calls a function."""
    return Fetch(then)
