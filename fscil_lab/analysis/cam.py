"""Class activation maps on similarity to a prototype, so that they work for five-shot classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.leaves import LeafImages
from fscil_lab.datasets.protocol import by_class
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.evaluation.metrics import half_interval, plus_minus
from fscil_lab.features.extract import Embedder, frozen_copy
from fscil_lab.features.recordings import Recording
from fscil_lab.heads.ncm import fused_cosine, prototypes
from fscil_lab.runs.models import Sources, encoder_of, named_features
from fscil_lab.tables import Table

VARIANTS = ("GradCAM", "HiResCAM", "GradCAMPlusPlus", "XGradCAM", "LayerCAM")
BATCH = 64
ON_LEAF, AREA = "% of the map on the leaf", "% of the image above half"
AGAINST_FIRST = {ON_LEAF: "vs first", AREA: "area vs first"}
WORDS = {
    ON_LEAF: ("less on the leaf", "more on the leaf", "about as much on the leaf"),
    AREA: ("smaller", "larger", "about as large"),
}


class Similarity(nn.Module):
    """cos(f(x), w_c), with ‖f‖ held constant.

    Grad-CAM on a ResNet's last block is then n(w_c)·F[:, u, v], whose mean is the score itself.
    """

    def __init__(self, encoder: Encoder, means: Tensor) -> None:
        super().__init__()
        self.encoder, self.directions = encoder, F.normalize(means.clone(), dim=1)

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        return (
            features
            / features.detach().norm(dim=1, keepdim=True).clamp(min=1e-12)
            @ self.directions.T
        )


class Explainer:
    """Class activation maps of one encoder. It works on a copy, and leaves yours as it was.

    Args:
        encoder: any encoder whose blocks give maps or patch tokens.
        means: (C, M, d), a prototype for each class.
        classes: their names.
    """

    def __init__(self, encoder: Encoder, means: Tensor, classes: Sequence[str]) -> None:
        with torch.inference_mode(False):  # tensors made under it cannot take gradients
            self.encoder = frozen_copy(encoder, torch.device("cpu")).float()
        self.means, self.classes = means, list(classes)

    @cached_property
    def _embed(self) -> Embedder:
        return Embedder(self.encoder, torch.device("cpu"))

    @property
    def layers(self) -> list[str]:
        """Where a map can be taken, first to last."""
        return list(self.encoder.map_layers())

    def scores(self, images: Tensor) -> Tensor:
        """uint8 (N, 3, H, W) -> (N, C) cosines to the prototypes."""
        return fused_cosine(self._embed(images), self.means)

    def maps(
        self,
        images: Tensor,
        labels: Sequence[int],
        layer: str | None = None,
        variant: str = "GradCAM",
    ) -> np.ndarray:
        """uint8 (N, 3, H, W) and a class for each -> (N, H, W) from 0 to 1."""
        import pytorch_grad_cam
        from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

        if not self.layers:
            raise FscilError(
                f"{self.encoder.backbone} has no block that gives a map. Name its blocks in an "
                "attribute of the network, such as block_names = ['features.4']."
            )
        images, layer = torch.as_tensor(images).cpu(), layer or self.layers[-1]
        if images.dim() != 4 or images.shape[1] != 3 or images.dtype != torch.uint8:
            raise FscilError(
                f"Images must be uint8 (N, 3, H, W), as the encoder normalises them itself; these "
                f"are {images.dtype} {tuple(images.shape)}."
            )
        check_choice("layer", layer, self.layers)
        check_choice("CAM variant", variant, VARIANTS)
        # The library's `with` block would swallow the IndexError.
        if len(labels) != len(images) or not all(0 <= label < len(self.means) for label in labels):
            raise FscilError(f"Each image needs a class from 0 to {len(self.means) - 1}.")
        targets, maps = [ClassifierOutputTarget(int(label)) for label in labels], []
        with torch.inference_mode(False), torch.enable_grad():
            model, block = (
                Similarity(self.encoder, self.means[:, 0]),
                self.encoder.map_layers()[layer],
            )
            # Gradients start at the layer, so that nothing before it is differentiated.
            start = block.register_forward_hook(
                lambda _, __, out: out.detach().requires_grad_().clone()
            )
            with (
                start,
                getattr(pytorch_grad_cam, variant)(model, [block], self.encoder.as_maps) as cam,
            ):
                for first in range(0, len(images), BATCH):
                    maps.append(
                        cam(images[first : first + BATCH].clone(), targets[first : first + BATCH])
                    )
        return np.concatenate(maps)


@dataclass(frozen=True)
class Explainers:
    """Several models' explainers, and the benchmark whose images they are asked about."""

    of: Mapping[str, Explainer]
    benchmark: Benchmark

    @property
    def layers(self) -> list[str]:
        """Those that all the models have."""
        first, *rest = self.of.values()
        return [layer for layer in first.layers if all(layer in other.layers for other in rest)]

    @property
    def caption(self) -> str:
        encoders = [explainer.encoder for explainer in self.of.values()]
        scales = "; ".join(dict.fromkeys(f"{e.backbone}, {e.history.scale}" for e in encoders))
        return f"Measured here on test images of {self.benchmark.title} ({scales})."

    def images(self, model: str, rows: np.ndarray) -> Tensor:
        return self.benchmark.images.read(rows, self.of[model].encoder.transform)

    def examples(self, count: int = 6, seed: int = 0, wrong_by: str | None = None) -> np.ndarray:
        """Random new-class test images, one a class; or those that a model gets wrong."""
        benchmark, generator = self.benchmark, np.random.default_rng(seed)
        rows = generator.permutation(benchmark.test[len(benchmark.test_rows(0)) :])[: 40 * count]
        if wrong_by is not None:
            check_choice("model", wrong_by, self.of)
            predicted = self.of[wrong_by].scores(self.images(wrong_by, rows)).argmax(1).numpy()
            rows = rows[predicted != benchmark.labels[rows]]
        _, first = np.unique(benchmark.labels[rows], return_index=True)
        return rows[np.sort(first)][:count]


def explainers(
    models: "Sources | Explainers", benchmark: BenchmarkLike | None = None
) -> Explainers:
    """Prepare class activation maps of some models, with the prototypes of the last session.

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        benchmark: where the images come from. A run has its own; CIFAR-100's recordings do not.

    Returns:
        What `plots.cam_figure`, `widgets.cam` and `object_focus` draw from.
    """
    if isinstance(models, Explainers):
        return models
    made = {}
    for name, (source, features) in named_features(models, benchmark).items():
        split, encoder = features.benchmark, encoder_of(features)
        if isinstance(source, Recording) and source.has_features and split.published:
            features = source.features()  # its prototypes, without encoding 30,000 images
        means = prototypes(features.base, features[split.shots])
        made[name] = Explainer(encoder, means, split.classes)
    split.images.read(split.test[:1], features.encoder.transform)  # says so if there are no images
    return Explainers(made, split)


def object_focus(
    models: Sources | Explainers, per_class: int = 15, variant: str = "GradCAM"
) -> Table:
    """A table of how large each model's maps are; and on `leaves`, how much lies on the leaf.

    Its first note says what the numbers show of the last model, against the first.

    Args:
        models: as for `explainers`, or what that returns.
        per_class: the test images of each new class.
        variant: of Grad-CAM, such as "LayerCAM".
    """
    models = explainers(models)
    benchmark = models.benchmark
    members = by_class(benchmark.test, benchmark.labels, len(benchmark.classes))
    rows = np.concatenate([some[:per_class] for some in members[benchmark.protocol.base :]])
    measures: dict[str, dict[str, np.ndarray]] = {}
    about_masks = f"{benchmark.title} has no outlines of its objects, so only size is measured."
    for name, explainer in models.of.items():
        labels = benchmark.labels[rows].tolist()
        maps = explainer.maps(models.images(name, rows), labels, variant=variant)
        measures[name] = {AREA: 100 * (maps > 0.5).mean((1, 2))}
        if isinstance(benchmark.images, LeafImages):
            whole = torch.from_numpy(benchmark.images.masks[rows, None]).float()
            masks = explainer.encoder.transform.batch(whole)[:, 0].numpy()
            on_leaf = 100 * (maps * masks).sum((1, 2)) / maps.sum((1, 2)).clip(min=1e-9)
            measures[name] = {ON_LEAF: on_leaf} | measures[name]
            about_masks = f"The leaf covers {100 * masks.mean():.1f}% of an image."

    (first_name, first), *others = measures.items()
    table = []
    for name, measure in measures.items():
        row = {"model": name}
        for key, values in measure.items():
            difference = "" if measure is first else plus_minus(values - first[key], sign="+")
            row |= {key: plus_minus(values), AGAINST_FIRST[key]: difference}
        table.append(row)
    verdicts = [
        f"Against {first_name}'s, {name}'s maps are "
        + ", and ".join(_verdict(key, measure[key] - first[key]) for key in measure)
        + "."
        for name, measure in others[-1:]
    ]
    return Table(table).captioned(
        f"{models.caption} {variant} of {len(rows)} new-class images; ± is the 95% interval over "
        f"images, for one training each. {about_masks}",
        *verdicts,
    )


def _verdict(measure: str, differences: np.ndarray) -> str:
    less, more, same = WORDS[measure]
    if not abs(differences.mean()) > half_interval(differences):
        return same
    return more if differences.mean() > 0 else less
