"""What every panel shares: controls above one picture, and errors that are shown, not lost."""

import base64
import threading
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets as w

from fscil_lab.errors import FscilError
from fscil_lab.jupyter import MARK, WIDGET
from fscil_lab.plots.view import View
from fscil_lab.tables import plain_html

RED = "var(--jp-error-color1, #c62828)"


def row(*children: w.Widget) -> w.HBox:
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def dropdown(description: str, options: Sequence, **settings: Any) -> w.Dropdown:
    fitted = {"style": {"description_width": "initial"}, "layout": {"width": "max-content"}}
    return w.Dropdown(description=description, options=options, **fitted | settings)


def slider(description: str, low: float, high: float, value: float, step: float = 1) -> w.Widget:
    kind = w.IntSlider if isinstance(step, int) else w.FloatSlider
    fitted = {"style": {"description_width": "initial"}, "layout": {"width": "270px"}}
    return kind(value, min=low, max=high, step=step, description=description, **fitted)


class Picture(w.VBox):
    """A box with a message line and a PNG, which also stands in where widgets cannot show."""

    still = "In JupyterLab, run this cell for its panel."
    """What stands in for it while it has no picture."""

    def __init__(self, *above: w.Widget) -> None:
        self.message = w.HTML()
        self.image = w.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
        # A browser draws a broken-image sign for an empty one.
        w.dlink(
            (self.image, "value"),
            (self.image.layout, "display"),
            lambda png: None if png else "none",
        )
        super().__init__([*above, self.message, self.image])

    @staticmethod
    def as_text(text: str, colour: str = "inherit") -> str:
        look = f"color:{colour}; white-space:pre-wrap; line-height:1.5"
        return plain_html(f'<div style="{look}">{escape(text)}</div>') if text else ""

    def say(self, text: str, colour: str = "inherit") -> None:
        self.message.value = self.as_text(text, colour)

    def show_error(self, error: BaseException) -> None:
        kind = "" if isinstance(error, FscilError) else f"{type(error).__name__}: "
        self.say(f"{kind}{error}", RED)

    def saved_picture(self) -> bytes:
        return self.image.value

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        bundle = {"text/plain": self.still, WIDGET: view}
        if self.image.value:
            bundle["image/png"] = base64.b64encode(self.saved_picture()).decode()
        return bundle, {MARK: True}


class Panel(Picture):
    """Calls `draw(**values)` for a PNG whenever one of the named `controls` moves."""

    def __init__(
        self, draw: Callable[..., bytes], layout: Sequence[w.Widget] = (), /, **controls: w.Widget
    ) -> None:
        super().__init__(*(layout or [row(*controls.values())]))
        self.draw, self.controls = draw, controls
        self._one_at_a_time = threading.RLock()  # a cell and a click may be in different threads
        for control in controls.values():
            control.observe(self.refresh, "value")
        self.refresh()

    def refresh(self, change: object = None) -> None:
        """An error is shown in the panel, and raised too, so that a test or a cell sees it."""
        self.say("")
        try:
            with self._one_at_a_time:
                self.image.value = self.draw(**{k: c.value for k, c in self.controls.items()})
        except Exception as error:
            self.show_error(error)
            raise


class CaptionedPanel(Panel):
    """For a view whose caption changes. It stands under the picture, and in a saved one."""

    def __init__(self, view: View, *arguments: Any, **controls: w.Widget) -> None:
        self.view, self.caption = view, w.HTML()
        super().__init__(*arguments, **controls)
        self.children += (self.caption,)

    def refresh(self, change: object = None) -> None:
        super().refresh()
        self.caption.value = f"<small>{self.as_text(self.view.figure.about['caption'])}</small>"

    def saved_picture(self) -> bytes:
        return self.view.figure.picture()
