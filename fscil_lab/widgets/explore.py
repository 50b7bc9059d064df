"""Panels for looking into trained encoders. Each offers only choices that work."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import ipywidgets as w

from fscil_lab.analysis.cam import VARIANTS, Explainers, explainers
from fscil_lab.analysis.cka import LayerCKA, layer_cka
from fscil_lab.analysis.geometry import class_test_rows, nearest_base_classes
from fscil_lab.analysis.prior import MOST_SHOTS, PrototypeErrors
from fscil_lab.analysis.tsne import neighbourhoods
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.evaluation.entries import told_apart
from fscil_lab.plots.cam import MapsView, compared_maps
from fscil_lab.plots.cka import CkaView
from fscil_lab.plots.confusion import ConfusionView
from fscil_lab.plots.prior import PriorView, RealPriorView
from fscil_lab.plots.tsne import TsneView
from fscil_lab.plots.view import View
from fscil_lab.runs.evaluate import Results, entries_of
from fscil_lab.runs.models import Source, Sources, features_of, named_features
from fscil_lab.widgets.gallery import hover_layer, images_of, small_pixels
from fscil_lab.widgets.panel import CaptionedPanel, Panel, dropdown, slider


def showing(view: View, show: Callable[..., object]) -> Callable[..., bytes]:
    def draw(**values: Any) -> bytes:
        show(**values)
        return view.png()

    return draw


def class_options(classes: Sequence[str], base: int) -> list[tuple[str, int]]:
    return [
        (f"{name} (new)" if label >= base else name, label) for label, name in enumerate(classes)
    ]


def prior_playground() -> Panel:
    """A panel that shows MoTiC's Eqs 5-7 on a simulated class: a prior improves a prototype."""
    view = PriorView()
    return Panel(
        showing(view, view.show),
        shots=slider("shots K", 1, MOST_SHOTS, 5),
        noise=slider("noise σ", 0.3, 2.5, 1.5, 0.1),
        prior=slider("prior width ρ", 0.1, 3, 0.6, 0.1),
        distance=slider("prior is off by δ", 0, 2, 0.6, 0.1),
    )


def real_prior(model: Source = "cifar100/motic", benchmark: BenchmarkLike | None = None) -> Panel:
    """A panel that shows MoTiC's Eqs 5-7 on a `model`'s real features of its new classes."""
    features = features_of(model, benchmark)
    view, most = (
        RealPriorView(PrototypeErrors(features)),
        min(MOST_SHOTS, features.benchmark.most_shots),
    )
    shots = slider("shots K", 1, most, min(5, most))
    return Panel(
        showing(view, view.show), shots=shots, width=slider("prior width ρ / δ", 0.1, 4, 1, 0.1)
    )


def confusions(results: Results) -> Panel:
    """A panel of which class is taken for which, in each of some `results` or runs."""
    entries = entries_of(results)
    named = {name: entry.first for name, entry in zip(told_apart(entries), entries, strict=True)}
    first = next(iter(named.values()))
    if any(result.classes != first.classes for result in named.values()):
        raise FscilError("The results must have the same classes.")
    view = ConfusionView(first)
    return CaptionedPanel(
        view,
        showing(view, lambda model, label: view.show(named[model], label)),
        model=dropdown("model", list(named)),
        label=dropdown(
            "class", class_options(first.classes, first.protocol.base), value=first.protocol.base
        ),
    )


def cam(models: Sources | Explainers, benchmark: BenchmarkLike | None = None) -> Panel:
    """A panel of class activation maps: choose a test image, a class, the layer and the variant.

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        benchmark: where the images come from. A run has its own; CIFAR-100's recordings do not.
    """
    models = explainers(models, benchmark)
    # Networks that name no layer alike are each shown at their last.
    layers = [(name, name) for name in models.layers] or [("the last", "")]
    benchmark, view = models.benchmark, MapsView(1 + len(models.of), models.caption)
    options, first = (
        class_options(benchmark.classes, benchmark.protocol.base),
        benchmark.protocol.base,
    )

    def show(label: int, image: int, target: int, layer: str, variant: str) -> None:
        row = class_test_rows(benchmark, label)[image - 1]
        view.show(*compared_maps(models, row, label if target < 0 else target, layer, variant))

    def fit_slider(_: object) -> None:
        image.max = len(class_test_rows(benchmark, label.value))

    label = dropdown("class", options, value=first)
    image = slider("image", 1, len(class_test_rows(benchmark, first)), 1)
    label.observe(fit_slider, "value")  # before the panel's own observer
    return Panel(
        showing(view, show),
        label=label,
        image=image,
        target=dropdown("look for", [("its own class", -1), *options]),
        layer=dropdown("layer", layers, value=layers[-1][1]),
        variant=dropdown("variant", VARIANTS),
    )


def tsne(
    models: Sources,
    new_class: str | None = None,
    benchmark: BenchmarkLike | None = None,
    base_classes: Sequence[str] | None = None,
) -> Panel:
    """A panel with a t-SNE of any new class among its nearest base classes. A first takes seconds.

    Where the images are at hand, pointing at a dot shows its picture.

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        new_class: the name of the one to start with.
        benchmark: a run or a recording has its own.
        base_classes: those to show `new_class` among, in place of its nearest.
    """
    opened = {name: features for name, (_, features) in named_features(models, benchmark).items()}
    split = (first := next(iter(opened.values()))).benchmark
    new = split.classes[split.protocol.base :]
    check_choice("new class", start := new_class or new[0], new)
    view, images = TsneView(neighbourhoods(opened, start, base_classes)), images_of(split)
    stacked = {"grid_area": "1 / 1", "margin": "0", "overflow": "visible"}
    spots = w.HTML(layout=stacked)

    @lru_cache(64)
    def drawn(name: str) -> tuple[bytes, str]:
        given = base_classes if name == start else None
        around = given or nearest_base_classes(
            first, name, len(base_classes) if base_classes else 3
        )
        view.show(panels := neighbourhoods(opened, name, around))
        png, rows = view.png(), next(iter(panels.values())).rows
        return png, hover_layer(small_pixels(images, rows), view.image_places()) if images else ""

    def draw(name: str) -> bytes:
        png, spots.value = drawn(name)
        return png

    panel = Panel(draw, name=dropdown("new class", new, value=start))
    for key, value in stacked.items():
        setattr(panel.image.layout, key, value)
    fitted = {"display": "grid", "width": "fit-content", "max_width": "100%", "overflow": "visible"}
    panel.children = [*panel.children[:-1], w.Box([panel.image, spots], layout=fitted)]
    return panel


def cka(matrices: Sources | LayerCKA, benchmark: BenchmarkLike | None = None) -> Panel:
    """A panel of CKA between the blocks of any two models.

    Args:
        matrices: models as for `analysis.layer_cka`, or what that returns.
        benchmark: where the images come from. A run has its own.
    """
    matrices = layer_cka(matrices, benchmark)
    models = list(matrices.layers)
    if len({len(layers) for layers in matrices.layers.values()}) > 1:
        raise FscilError("The panel needs models of one depth. Use plots.cka_figure for these.")
    view = CkaView(matrices)
    return Panel(
        showing(view, view.show),
        first=dropdown("first", models),
        second=dropdown("second", models, value=models[-1]),
        unbiased=w.Checkbox(description="unbiased estimator", indent=False),
    )
