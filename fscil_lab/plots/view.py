"""A figure that a widget can redraw quickly: only the parts that move are drawn again."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.text import Text
from PIL import Image

from fscil_lab.plots.style import Sheet, styled


class View:
    """A subclass lays out `figure` once, lists its `moving` artists, and changes them in `show`."""

    figure: Sheet
    moving: list[Artist]
    caption: Text | None = None
    """One that changes. Lettering takes most of a redraw, so `png` leaves it to the browser."""
    _background: Any = None

    @styled
    def png(self) -> bytes:
        canvas: Any = self.figure.canvas
        if self._background is None:
            canvas.draw()  # lays the figure out with everything in it
            self.figure.set_layout_engine("none")
            shown = [artist for artist in self.moving if artist.get_visible()]
            for artist in shown:
                artist.set_visible(False)
            canvas.draw()
            self._height = int(self.figure.bbox.height)
            if self.caption:
                self._height -= int(self.caption.get_window_extent().y1) + 1
            self._background = canvas.copy_from_bbox(self.figure.bbox)
            for artist in shown:
                artist.set_visible(True)
        canvas.restore_region(self._background)
        for artist in self.moving:
            self.figure.draw_artist(artist)
        buffer = io.BytesIO()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())[: self._height]).convert("RGB")
        picture.save(buffer, "png", compress_level=1)
        return buffer.getvalue()
