"""CKA as heat maps of block against block."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from fscil_lab.analysis.cka import LayerCKA, layer_cka
from fscil_lab.plots.style import Sheet, shorten, styled
from fscil_lab.plots.view import View
from fscil_lab.runs.models import Sources


def heat_map(ax: Axes, matrix: np.ndarray) -> AxesImage:
    """Blocks are numbered from 1, the first at the bottom left."""
    rows, columns = matrix.shape
    image = ax.imshow(
        matrix,
        cmap="viridis",
        vmin=0,
        vmax=1,
        origin="lower",
        extent=(0.5, columns + 0.5, 0.5, rows + 0.5),
    )
    ax.set(
        xlabel="block",
        ylabel="block",
        xticks=range(1, columns + 1, 1 + columns // 13),
        yticks=range(1, rows + 1, 1 + rows // 13),
    )
    return image


def model_title(cka: LayerCKA, model: str, unbiased: bool) -> str:
    return f"{shorten(model, 30)}\nmean off the diagonal {cka.between_blocks(model, unbiased):.3f}"


@styled
def cka_figure(
    cka: Sources | LayerCKA, models: Sequence[str] | None = None, unbiased: bool = False
) -> Sheet:
    """For each model, a heat map of CKA between its blocks (MoTiC's Fig. 7).

    Args:
        cka: models as for `analysis.layer_cka`, or what that returns.
        models: the names of those to show. By default all.
        unbiased: use the unbiased estimator.
    """
    cka = layer_cka(cka)
    models = models or list(cka.layers)
    figure = Sheet(max(6, 2.8 * len(models) + 0.8), 3.6)
    axes = figure.subplots(1, len(models), squeeze=False)[0]
    for ax, model in zip(axes, models, strict=True):
        image = heat_map(ax, cka.matrix(model, unbiased=unbiased))
        ax.set_title(model_title(cka, model, unbiased), fontsize=9)
    figure.colorbar(
        image, ax=axes, label=f"CKA ({'unbiased' if unbiased else 'biased'})", shrink=0.8
    )
    figure.caption(cka.caption)
    figure.about |= {"seed": cka.seed, "layers": cka.layers, "samples": cka.samples}
    return figure


class CkaView(View):
    """Two models with themselves, and with each other. All models need equally many blocks."""

    @styled
    def __init__(self, cka: LayerCKA) -> None:
        self.cka, self.figure = cka, Sheet(9.2, 3.6)
        axes = self.figure.subplots(1, 3)
        self.images = [heat_map(ax, cka.matrix(next(iter(cka.layers)))) for ax in axes]
        self.titles = [ax.set_title("A\nB", fontsize=9) for ax in axes]
        axes[2].set(ylabel="block of the first", xlabel="block of the second")
        self.figure.colorbar(self.images[0], ax=axes, label="CKA", shrink=0.8)
        self.figure.caption(cka.caption)
        self.moving = [*self.images, *self.titles]

    def show(self, first: str, second: str, unbiased: bool) -> Sheet:
        matrices = [
            self.cka.matrix(a, b, unbiased)
            for a, b in ((first, first), (second, second), (first, second))
        ]
        titles = [model_title(self.cka, model, unbiased) for model in (first, second)]
        titles.append(
            f"one against the other\nmean on the diagonal {matrices[2].diagonal().mean():.3f}"
        )
        for image, text, matrix, title in zip(
            self.images, self.titles, matrices, titles, strict=True
        ):
            image.set_data(matrix)
            text.set_text(title)
        return self.figure
