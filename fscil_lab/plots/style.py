"""One look for every figure: colour-blind safe, and the same colour for a method everywhere."""

import io
import json
import textwrap
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from operator import methodcaller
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
from matplotlib.transforms import Bbox

from fscil_lab import __version__, storage
from fscil_lab.paths import PathLike
from fscil_lab.symbols import SYMBOL, in_tex, typeset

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
    "iCaRL": PURPLE,
    "NC-FSCIL": SKY,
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
        "pdf.fonttype": 42,  # TrueType: publishers refuse matplotlib's default, Type 3
        "ps.fonttype": 42,
        "mathtext.fontset": "dejavusans",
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


# Panels draw from several threads, and matplotlib's settings and fonts are shared by all.
_DRAWING = threading.RLock()


Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def styled(function: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Run a plotting function in our style, leaving the user's matplotlib settings alone."""

    @wraps(function)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
        with _DRAWING, mpl.rc_context(_settings()):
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
        for text in self.findobj(Text):
            if SYMBOL.search(plain := text.get_text()):
                dollars = methodcaller("replace", "$", r"\$")
                text.set(text=typeset(plain, dollars, in_tex), parse_math=True)
        super().draw(renderer)

    @styled
    def picture(self, kind: str = "png", dpi: int = 100, crop: Bbox | None = None) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=dpi, bbox_inches=crop)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.picture()

    def files(self, caption: bool = True) -> dict[str, bytes]:
        """By suffix: the picture twice, its caption, and what is needed to draw it again."""
        about = json.dumps({"fscil_lab": __version__, **self.about}, indent=1).encode()
        words, crop = self.about.get("caption", ""), None
        if not caption and self._caption is not None:  # cut off, so that nothing else moves
            self.picture()
            bottom = self._caption.get_window_extent().y1 / self.dpi + 0.02
            crop = Bbox.from_extents(0, bottom, *self.get_size_inches())
            self.set_layout_engine("none")
        if self._caption is not None:
            self._caption.set_visible(caption)
        pictures = {kind: self.picture(kind, 150, crop) for kind in ("png", "pdf")}
        if self._caption is not None:
            self._caption.set_visible(True)
        return pictures | {"json": about, "txt": f"{words}\n".encode("utf-8", "backslashreplace")}

    def save(self, stem: PathLike, caption: bool = True) -> None:
        """Write `stem.png`, `.pdf`, `.json` and `.txt`. Without `caption`, only the last has it."""
        for suffix, content in self.files(caption).items():
            storage.write_bytes(Path(f"{stem}.{suffix}"), content)


def shorten(name: str, most: int = 24) -> str:
    """Cut the middle out of a long class name: its two ends usually tell it apart."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def class_names(benchmark: Any) -> list[str]:
    """A public data set's names are file names, and get their spaces back. A user's stay."""
    if benchmark.name == "folder":
        return list(benchmark.classes)
    return [name.replace("___", ": ").replace("_", " ") for name in benchmark.classes]


def distinct_colours(methods: Sequence[str]) -> list[str]:
    """Each method's own, unless an earlier curve has it."""
    colours: list[str] = []
    for method in methods:
        choices = (method_colour(method), *PALETTE)
        colours.append(min(choices, key=colours.count))
    return colours


def bare(axes: Iterable[Axes]) -> None:
    """No ticks and no frame, for pictures; labels stay."""
    for ax in axes:
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
