"""One look for every figure: colour-blind safe, and the same colour for a method everywhere."""

import io
import json
import textwrap
import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
from cycler import cycler
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from fscil_lab import __version__, storage
from fscil_lab.paths import PathLike

# Okabe and Ito's palette, and then some of Paul Tol's.
BLUE, ORANGE, GREEN, RED, SKY, PINK = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
INDIGO, WINE, OLIVE, TEAL, PURPLE, GREY = (
    "#332288",
    "#882255",
    "#999933",
    "#44AA99",
    "#AA4499",
    "#777777",
)
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INDIGO, OLIVE, WINE, TEAL, PURPLE)
METHOD_COLOURS = {
    "MoTiC": RED,
    "SSFE-Net": GREEN,
    "Baseline": GREY,
    "CE": GREY,
    "CE + ssc": SKY,
    "CE + ssc + MoTi": ORANGE,
    "CE + ssc + virtual": PURPLE,
    "Fine-tune": WINE,
    "Joint": "#000000",
    "CEC": BLUE,
    "SPPR": OLIVE,
    "PASS": PINK,
    "CLOSER": TEAL,
    "SAVC": INDIGO,
    "FACT": "#DDCC77",
}
MARKERS = "osD^vP<X>*"

# Fonts for Chinese, Japanese and Korean class names, on Linux, macOS and Windows.
FALLBACK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
)
FALLBACK_FONTS_ELSEWHERE = ("Arial Unicode MS", "PingFang SC", "Microsoft YaHei", "Malgun Gothic")


def method_colour(name: str) -> str:
    """A variant such as `SSFE-Net, no KD` has its method's colour; any other name keeps one too."""
    method = name.split(",")[0]
    return METHOD_COLOURS.get(method) or PALETTE[zlib.crc32(method.encode()) % len(PALETTE)]


@cache
def _settings() -> dict:
    installed = set(font_manager.get_font_names())
    fallbacks = [font for font in (*FALLBACK_FONTS, *FALLBACK_FONTS_ELSEWHERE) if font in installed]
    return {
        "font.family": ["DejaVu Sans", *fallbacks[:2]],
        "font.size": 9,
        "text.parse_math": False,  # a class may be called $x$
        "text.usetex": False,
        "axes.titlesize": 10,
        "axes.titley": 1.0,  # placed by hand, or a title that a View hides would lose its place
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=PALETTE),
        "figure.titlesize": 11,
        "figure.facecolor": "white",
        "grid.color": "#e6e6e6",
        "legend.frameon": False,
        "legend.fontsize": 8,
        "lines.markersize": 4,
        "image.interpolation": "nearest",
    }


def house_style() -> AbstractContextManager:
    return mpl.rc_context(_settings())


Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def styled(function: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Run a plotting function in our style, leaving the user's matplotlib settings alone."""

    @wraps(function)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
        with house_style():
            return function(*args, **kwargs)

    return in_style


class Sheet(Figure):
    """A figure that says what it shows. pyplot does not know of it, so none is ever left open."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(
            figsize=(width, height), dpi=100, layout=ConstrainedLayoutEngine(w_pad=0.09)
        )
        FigureCanvasAgg(self)
        self._caption: Text | None = None
        self.about: dict[str, Any] = {}
        """Seeds, settings and sample ids, which `save` stores beside the picture."""

    def caption(self, *lines: str) -> Text:
        """The note under a figure: whose numbers, on what data, at what scale."""
        self.about["caption"] = " ".join(lines)
        columns = int(self.get_figwidth() * 17.5)
        text = "\n".join(textwrap.fill(line, columns) for line in lines)
        if self._caption is None:
            self._caption = self.supxlabel("", fontsize=7, color="#444444", x=0.008, ha="left")
        self._caption.set_text(text)
        return self._caption

    @styled
    def draw(self, renderer: Any) -> None:  # ticks and their labels are made only now
        super().draw(renderer)

    def picture(self, kind: str = "png", dpi: int = 100) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.picture()

    def files(self) -> dict[str, bytes]:
        """By suffix: the picture twice, and what is needed to draw it again."""
        about = json.dumps({"fscil_lab": __version__, **self.about}, indent=1).encode()
        png = self.picture("png", 150)
        self.set_layout_engine("none")  # laid out once is enough
        return {"png": png, "pdf": self.picture("pdf", 150), "json": about}

    def save(self, stem: PathLike) -> None:
        """Write `stem.png`, `stem.pdf` and `stem.json`."""
        for suffix, content in self.files().items():
            storage.write_bytes(Path(f"{stem}.{suffix}"), content)


def shorten(name: str, most: int = 24) -> str:
    """Cut the middle out of a long class name: its two ends usually tell it apart."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def bare(axes: Iterable[Axes]) -> None:
    """No ticks and no frame, for pictures; labels stay."""
    for ax in axes:
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
