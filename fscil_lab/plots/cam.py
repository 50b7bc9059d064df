"""Class activation maps laid over their images."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from torch import Tensor

from fscil_lab.analysis.cam import Explainer, Explainers, explainers
from fscil_lab.classifier.answers import Prediction
from fscil_lab.errors import FscilError
from fscil_lab.plots import style
from fscil_lab.plots.images import mosaic, show_grid
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.plots.view import View
from fscil_lab.runs.models import Sources

COLOURS, SIDE = "inferno", 128


def enlarged(images: Tensor) -> Tensor:
    return F.interpolate(images, SIDE, mode="bilinear", antialias=True)


def overlay(images: Tensor, maps: np.ndarray) -> Tensor:
    """uint8 (N, 3, H, W) and maps (N, H, W) -> uint8 (N, 3, SIDE, SIDE), on a grey image."""
    heat = mpl.colormaps[COLOURS](enlarged(torch.from_numpy(maps)[:, None])[:, 0].numpy())[..., :3]
    grey = enlarged(images.float().mean(1, keepdim=True))
    return (0.45 * grey + 0.55 * 255 * torch.from_numpy(heat).permute(0, 3, 1, 2)).byte()


def map_scale(figure: Sheet, ax: Axes) -> None:
    bar = figure.colorbar(ScalarMappable(cmap=COLOURS), ax=ax, shrink=0.6, ticks=[0, 1], pad=0.02)
    bar.set_ticklabels(["least", "most"])
    bar.set_label("activation")


@styled
def cam_figure(
    models: Sources | Explainers,
    rows: np.ndarray | None = None,
    predicted: bool = False,
    layer: str | None = None,
    variant: str = "GradCAM",
) -> Sheet:
    """Some test images, and a row of class activation maps for each model (MoTiC's Fig. 5).

    Args:
        models: as for `analysis.explainers`, or what that returns.
        rows: the images. By default eight of new classes.
        predicted: map the predicted class in place of the true one.
        layer: the block to take the maps at. By default the last.
        variant: GradCAM, HiResCAM, GradCAMPlusPlus, XGradCAM or LayerCAM.
    """
    models = explainers(models)
    benchmark, rows = models.benchmark, models.examples(8) if rows is None else rows
    if not len(rows):
        raise FscilError("There are no images to show.")
    truth, classes = benchmark.labels[rows].tolist(), style.class_names(benchmark)
    grid, verdicts = [enlarged(models.images(next(iter(models.of)), rows))], []
    for name, explainer in models.of.items():
        images = models.images(name, rows)
        verdicts.append(explainer.scores(images).argmax(1).tolist())
        grid.append(
            overlay(
                images, explainer.maps(images, verdicts[-1] if predicted else truth, layer, variant)
            )
        )

    figure = Sheet(max(6, 1.05 * len(rows) + 2.1), 1.05 * len(grid) + 0.9)
    ax = figure.subplots()
    names = ["image", *(name.replace(", ", ",\n") for name in models.of)]
    show_grid(ax, torch.stack(grid), [classes[label] for label in truth], names)
    for y, labels in enumerate(verdicts, 1):
        for x, (label, right) in enumerate(zip(labels, truth, strict=True)):
            if label != right:
                box = {"facecolor": "white", "alpha": 0.85, "pad": 1, "lw": 0}
                ax.text(
                    x - 0.45,
                    y + 0.42,
                    f"✗ {style.shorten(classes[label], 14)}",
                    fontsize=6.5,
                    bbox=box,
                )
    map_scale(figure, ax)
    figure.caption(
        f"{models.caption} {variant} at {layer or 'the last block'}, for the prototype of the "
        f"{'predicted' if predicted else 'true'} class. ✗ names a wrong prediction."
    )
    figure.about["samples"] = [benchmark.images.ids[row] for row in rows]
    return figure


class MapsView(View):
    """A strip of pictures, each with a title that changes."""

    @styled
    def __init__(self, count: int, caption: str) -> None:
        self.figure = Sheet(max(6.5, 2.2 * count + 1), 3.2)
        ax = self.figure.subplots()
        blank = torch.zeros(1, count, 3, SIDE, SIDE, dtype=torch.uint8)
        self.strip = ax.imshow(
            mosaic(blank), extent=(-0.5, count - 0.5, 0.5, -0.5), interpolation="bilinear"
        )
        style.bare([ax])
        self.titles = [
            ax.text(x, -0.53, "A\nB", ha="center", va="bottom", fontsize=8.5) for x in range(count)
        ]
        map_scale(self.figure, ax)
        self.figure.caption(caption)
        self.moving = [self.strip, *self.titles]

    def show(self, pictures: Sequence[Tensor], titles: Sequence[str]) -> Sheet:
        """Places that are left over stay white."""
        strip = torch.full((len(self.titles), 3, SIDE, SIDE), 255, dtype=torch.uint8)
        strip[: len(titles)] = torch.cat(list(pictures))
        self.strip.set_data(mosaic(strip[None]))
        for index, text in enumerate(self.titles):
            text.set_text(titles[index] if index < len(titles) else "")
        return self.figure


def compared_maps(
    models: Explainers, row: int, label: int, layer: str, variant: str
) -> tuple[list[Tensor], list[str]]:
    """One image, and each model's map for one class, with their titles."""
    benchmark, rows = models.benchmark, np.array([row])
    pictures = [enlarged(models.images(next(iter(models.of)), rows))]
    own, sought = benchmark.classes[benchmark.labels[row]], benchmark.classes[label]
    titles = [f"{style.shorten(own)}\nmaps for {style.shorten(sought, 18)}"]
    for name, explainer in models.of.items():
        image = models.images(name, rows)
        pictures.append(overlay(image, explainer.maps(image, [label], layer, variant)))
        verdict = benchmark.classes[int(explainer.scores(image).argmax())]
        titles.append(f"{style.shorten(name, 28)}\npredicts {style.shorten(verdict, 18)}")
    return pictures, titles


def explained_photo(
    explainer: Explainer, crop: Tensor, answer: Prediction
) -> tuple[list[Tensor], list[str]]:
    """A photo's crop (3, H, W), and a map for each of its likeliest classes, with titles."""
    labels = [explainer.classes.index(name) for name, _ in answer.top]
    maps = explainer.maps(crop.expand(len(labels), -1, -1, -1), labels)
    titles = ["the crop that is used\n" + "unlike every class" * answer.unfamiliar]
    for rank, (name, score) in enumerate(answer.top, 1):
        sure = f", probability {min(answer.probability, 0.99):.0%}" * (rank == 1)
        titles.append(f"{rank}. {style.shorten(name)}\nscore {score:.2f}{sure}")
    return [enlarged(crop[None]), overlay(crop[None], maps)], titles
