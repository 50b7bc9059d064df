"""t-SNE panels of a new class among base classes."""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from fscil_lab.analysis.tsne import NEIGHBOURS, Neighbourhood, neighbourhoods
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.plots.view import View

COLOURS = (style.RED, style.BLUE, style.GREEN, style.GREY, style.SKY, style.PINK, style.OLIVE)


class TsneView(View):
    @styled
    def __init__(self, panels: Mapping[str, Neighbourhood]) -> None:
        first = next(iter(panels.values()))
        self.figure = figure = Sheet(max(6.5, 2.7 * len(panels)), 3.9)
        axes = figure.subplots(1, len(panels), squeeze=False)[0]
        colours = [COLOURS[index % len(COLOURS)] for index in range(len(first.classes))]
        marked: dict = {"ls": "", "mec": "black", "mew": 0.7}
        self.panels = []
        for ax in axes:
            clouds = [
                ax.plot([], ls="", marker=style.MARKERS[i % 10], ms=3, mew=0, color=c, alpha=0.65)[
                    0
                ]
                for i, c in enumerate(colours)
            ]
            shots = ax.plot([], marker="P", ms=7, color=colours[0], **marked)[0]
            stars = [ax.plot([], marker="*", ms=13, color=c, **marked)[0] for c in colours]
            ax.set(xlim=(-1.08, 1.08), ylim=(-1.08, 1.08), xticks=[], yticks=[], aspect="equal")
            ax.spines[:].set(visible=True, color="#cccccc")
            self.panels.append((clouds, shots, stars, ax.set_title(" ", fontsize=9)))
        keys = [
            Line2D([], [], ls="", marker=style.MARKERS[i % 10], color=c)
            for i, c in enumerate(colours)
        ]
        keys += [Line2D([], [], marker=m, ms=9, color="white", **marked) for m in "P*"]
        # Placeholders as wide as the longest names, as the legend is laid out only once.
        self.legend = figure.legend(
            keys,
            ["x" * 18] * len(colours) + ["shots", "prototypes"],
            loc="outside upper center",
            ncols=min(len(keys), 2 * len(panels) + 1),
        )
        scales = "; ".join(dict.fromkeys(panel.scale for panel in panels.values()))
        figure.caption(
            f"Measured here: t-SNE (seed {first.seed}) of unit features of test images of "
            f"{first.data} ({scales}). Overlap: the share of the new class's {NEIGHBOURS} nearest "
            "neighbours that are base images. Spread: its radius over its distance to the base "
            "classes. Both are taken before t-SNE."
        )
        self.moving = [
            a
            for clouds, shots, stars, title in self.panels
            for a in (*clouds, shots, *stars, title)
        ]
        self.moving.append(self.legend)

    @styled
    def show(self, panels: Mapping[str, Neighbourhood]) -> Sheet:
        self.spots: list[np.ndarray] = []
        for letter, (name, panel), artists in zip(
            ascii_lowercase, panels.items(), self.panels, strict=False
        ):
            clouds, shots, stars, title = artists
            every = np.concatenate([panel.images, panel.shots, panel.prototypes])
            middle, radius = (every.max(0) + every.min(0)) / 2, np.ptp(every, axis=0).max() / 2
            self.spots.append((panel.images - middle) / radius)
            groups = [panel.images[panel.labels == label] for label in range(len(clouds))]
            for line, points in zip(
                (*clouds, shots, *stars),
                (*groups, panel.shots, *panel.prototypes[:, None]),
                strict=True,
            ):
                line.set_data(*((points - middle) / radius).T)
            title.set_text(
                f"({letter}) {style.shorten(name, 30)}\n"
                f"overlap {panel.overlap:.0f}%, spread {panel.spread:.2f}"
            )
        for index, (text, name) in enumerate(zip(self.legend.texts, panel.classes, strict=False)):
            text.set_text(style.shorten(name, 18) + " (new)" * (index == 0))
        self.figure.about |= {
            "seed": panel.seed,
            "classes": panel.classes,
            "samples": panel.samples,
        }
        return self.figure

    def image_places(self) -> np.ndarray:
        """(panels, images, 2): where each test image was drawn, as shares of the figure."""
        shares = self.figure.transFigure.inverted()
        pairs = zip(self.figure.axes, self.spots, strict=True)
        return np.stack([(ax.transData + shares).transform(spots) for ax, spots in pairs])


def tsne_figure(panels: Any) -> Sheet:
    """A t-SNE for each model (MoTiC's Fig. 6). It takes models, or their `neighbourhoods`."""
    if not (
        isinstance(panels, Mapping) and all(isinstance(p, Neighbourhood) for p in panels.values())
    ):
        panels = neighbourhoods(panels)
    return TsneView(panels).show(panels)
