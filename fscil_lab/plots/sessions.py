"""Accuracy over the sessions, and who is confused with whom."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from fscil_lab.evaluation.entries import told_apart
from fscil_lab.evaluation.metrics import half_interval
from fscil_lab.evaluation.result import STORED, Result
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.plots.view import View
from fscil_lab.runs.evaluate import Results, entries_of, result_of
from fscil_lab.runs.models import Source

CURVES = {
    "accuracy": ("all classes", "#000000", "o"),
    "base": ("base classes", style.BLUE, "s"),
    "new": ("new classes", style.ORANGE, "^"),
    "harmonic": ("harmonic mean", style.GREEN, "D"),
}
LISTED_CLASSES = 10


def session_axes(ax: Axes, sessions: int, top: float | None = 100) -> None:
    ax.set(xlabel="session", ylabel="test accuracy (%)", xlim=(-0.3, sessions + 0.3))
    if top:
        ax.set_ylim(0, top)
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    ax.grid(axis="y")
    ax.set_axisbelow(True)


def curve(sessions: list, metric: str) -> np.ndarray:
    return np.array([getattr(session, metric) for session in sessions], float)


@styled
def accuracy_figure(result: Result | Source) -> Sheet:
    """A result's or a run's four curves. With redraws, a band holds the middle 95% of them."""
    result, figure = result_of(result), Sheet(7, 4)
    ax = figure.subplots()
    for metric, (label, colour, marker) in CURVES.items():
        ax.plot(curve(result.sessions, metric), color=colour, marker=marker, label=label)
        if result.draws:
            band = np.percentile([curve(draw, metric) for draw in result.draws], [2.5, 97.5], 0)
            ax.fill_between(range(len(result.sessions)), *band, color=colour, alpha=0.15, lw=0)
    session_axes(ax, result.protocol.sessions)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    for metric in ("base", "new"):
        last = getattr(result.sessions[-1], metric)
        place = (result.protocol.sessions, last)
        ax.annotate(
            f"{last:.1f}",
            place,
            (0, 5 if metric == "base" else -12),
            textcoords="offset points",
            ha="center",
        )
    ax.set_title(f"{result.setup.model}: Last {result.last:.2f}%, Average {result.average:.2f}%")
    bands = f" Bands: the middle 95% of {len(result.draws)} redraws." if result.draws else ""
    figure.caption(result.caption + bands)
    return figure


@styled
def comparison_figure(results: Results) -> Sheet:
    """Several `results`, as for `fscil_lab.compare`: all, base and new classes side by side."""
    entries = entries_of(results)
    figure, names = Sheet(11, 3.9), told_apart(entries)
    axes = figure.subplots(1, 3, sharey=True)
    colours = style.distinct_colours([entry.first.setup.model for entry in entries])
    for ax, metric in zip(axes, ("accuracy", "base", "new"), strict=True):
        for index, (entry, colour) in enumerate(zip(entries, colours, strict=True)):
            curves, marker = entry.curves(metric), style.MARKERS[index % len(style.MARKERS)]
            mean, half = curves.mean(0), half_interval(curves)
            ax.plot(mean, color=colour, marker=marker)
            ax.fill_between(
                range(len(mean)), mean - half, mean + half, color=colour, alpha=0.15, lw=0
            )
        session_axes(ax, max(entry.first.protocol.sessions for entry in entries), top=None)
        ax.set_title(CURVES[metric][0])
        ax.label_outer()
    low, high = ax.get_ylim()
    ax.set_ylim(max(-1, low), min(101, high))
    lasts = [entry.curves()[:, -1].mean() for entry in entries]
    labels = [f"{style.shorten(n, 44)}: {last:.1f}" for n, last in zip(names, lasts, strict=True)]
    place: dict = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "alignment": "left"}
    ax.legend(ax.lines, labels, title="last session, all classes", title_fontsize=8, **place)
    bands = " Bands: 95% intervals over seeds." * any(len(e.results) > 1 for e in entries)
    figure.caption(shared_caption([entry.first for entry in entries]) + bands)
    figure.about["results"] = {n: e.first.caption for n, e in zip(names, entries, strict=True)}
    return figure


def shared_caption(results: list[Result]) -> str:
    def distinct(values: list[str]) -> str:
        return "; ".join(dict.fromkeys(values))

    setups = [result.setup for result in results]
    data = distinct([f"{r.setup.data}, {r.protocol}, {r.setup.standing}" for r in results])
    whose = distinct(
        ["Ours, recorded," if s.features == STORED else "Measured here" for s in setups]
    )
    return (
        f"{whose.replace('; ', ' or ')} on {data}. "
        f"Encoders: {distinct([s.backbone for s in setups])} "
        f"({distinct([s.scale for s in setups])}). Pretraining: "
        f"{distinct([s.pretraining for s in setups])}. "
        f"Heads: {distinct([s.classifier for s in setups])}."
    )


class SessionView(View):
    """One session: the classes that arrive, the curves so far, and the confusion matrix."""

    @styled
    def __init__(self, result: Result) -> None:
        protocol = result.protocol
        self.figure = figure = Sheet(10.5, 3.9)
        left, middle, right = figure.subplots(1, 3, width_ratios=[0.8, 1.25, 1])

        rows = min(LISTED_CLASSES, max(protocol.ways, 5))
        self.bars = left.barh(np.arange(rows) + 0.2, np.zeros(rows), height=0.3)
        self.names = [left.text(0, row - 0.03, "", va="bottom") for row in range(rows)]
        left.set(xlim=(0, 100), ylim=(rows - 0.5, -0.6), yticks=[], xlabel="test accuracy (%)")
        left.spines["left"].set_visible(False)

        self.lines = {
            metric: middle.plot([], color=colour, marker=marker, label=label, clip_on=False)[0]
            for metric, (label, colour, marker) in CURVES.items()
        }
        session_axes(middle, protocol.sessions)
        middle.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.15),
            ncols=4,
            columnspacing=0.8,
            handlelength=1.4,
        )

        self.shades = ScalarMappable(PowerNorm(0.5, 0, 100), mpl.colormaps["Blues"])
        # Colouring through a table of 256 shades is several times quicker than imshow's own way.
        self.table = self.shades.to_rgba(np.linspace(0, 10, 256) ** 2, bytes=True)
        self.matrix = right.imshow(np.zeros((protocol.classes, protocol.classes, 4), np.uint8))
        edge = {"color": style.ORANGE, "lw": 0.8}
        edges = [
            right.axhline(protocol.base - 0.5, **edge),
            right.axvline(protocol.base - 0.5, **edge),
        ]
        right.set(
            xlabel="predicted class", ylabel="true class", title="Confusion (grey: not yet seen)"
        )
        figure.colorbar(self.shades, ax=right, label="% of the true class", shrink=0.85)

        self.titles = [left.set_title(" ", loc="left"), middle.set_title(" ")]
        self.caption = figure.caption(result.caption, " ")
        self.moving = [*self.bars, *self.names, *self.lines.values(), self.matrix, *edges]
        self.moving += self.titles

    @styled
    def show(self, result: Result, session: int) -> Sheet:
        now, counts = result.sessions[session], result.confusion(session)
        shares = 100 * counts / counts.sum(1, keepdims=True)
        arriving = result.protocol.arriving(session)
        for row, (bar, name) in enumerate(zip(self.bars, self.names, strict=True)):
            label = arriving[row] if row < len(arriving) else None
            bar.set(width=0 if label is None else shares[label, label])
            bar.set_color(style.ORANGE if session else style.BLUE)
            said = "" if label is None else style.shorten(result.classes[label], 24)
            name.set_text(said and f"{said}: {bar.get_width():.0f}%")
        some = f"{len(self.bars)} of " * (len(arriving) > len(self.bars))
        self.titles[0].set_text(
            f"Session {session}: {some}{len(arriving)} {'new' if session else 'base'} classes"
        )

        for metric, line in self.lines.items():
            line.set_data(range(session + 1), curve(result.sessions[: session + 1], metric))
        self.titles[1].set_text(
            f"{now.accuracy:.2f}% of {now.images:,} images, {now.classes} classes"
        )

        pixels = np.full(
            (result.protocol.classes, result.protocol.classes, 4), (225, 225, 225, 255), np.uint8
        )
        pixels[: now.classes, : now.classes] = self.table[(25.5 * np.sqrt(shares)).astype(int)]
        self.matrix.set_data(pixels)
        self.figure.caption(result.caption)
        return self.figure


def session_figure(result: Result | Source, session: int) -> Sheet:
    """One `session` of a result or a run: the accuracy so far, and the confusion matrix."""
    result = result_of(result)
    return SessionView(result).show(result, session)
