"""A new class among its nearest base classes: t-SNE, and numbers that do not depend on t-SNE."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab import storage
from fscil_lab.analysis.geometry import class_test_rows, nearest_base_classes
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.features.cosines import unit_features
from fscil_lab.features.features import Features
from fscil_lab.paths import cache_folder
from fscil_lab.runs.models import Sources, named_features, shared_benchmark

MOST_IMAGES = 100  # of each class
NEIGHBOURS, PERPLEXITY, ITERATIONS = 10, 30, 500
START = "random"  # from the default, PCA, every seed gives the same picture


@dataclass(frozen=True)
class Neighbourhood:
    """Class 0 is the new one. Coordinates are t-SNE's, and mean nothing across panels."""

    classes: list[str]
    labels: np.ndarray
    images: np.ndarray
    shots: np.ndarray
    prototypes: np.ndarray
    overlap: float
    """Percent of the new class's images' ten nearest neighbours that are of the base classes."""
    spread: float
    """The new class's mean distance to its centre, over the centre's distance to the others'."""
    rows: np.ndarray
    samples: list[str]
    scale: str
    data: str
    seed: int


def embed(points: Tensor, seed: int) -> np.ndarray:
    """(N, d) -> (N, 2), kept on disk."""
    key = storage.digest(storage.checksum({"": points}), seed, PERPLEXITY, ITERATIONS, START)
    path = cache_folder("tsne", f"{key}.safetensors")
    with contextlib.suppress(FscilError):
        return storage.read_tensors(path, "cache")[0]["plane"].numpy()
    from sklearn.manifold import TSNE

    perplexity = min(PERPLEXITY, (len(points) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=ITERATIONS, init=START, random_state=seed)
    plane = tsne.fit_transform(points)
    storage.write_tensors(path, "cache", {"plane": torch.from_numpy(plane)})
    return plane


def overlap_and_spread(unit: Tensor, labels: np.ndarray) -> tuple[float, float]:
    """Of class 0, from unit features (N, d) and their labels (N,)."""
    own, classes = torch.from_numpy(labels == 0), range(labels.max() + 1)
    cosines = (unit @ unit.T).fill_diagonal_(-2)[own]
    nearest = cosines.topk(max(1, min(NEIGHBOURS, len(cosines) - 1))).indices
    centres = torch.stack([unit[labels == label].mean(0) for label in classes])
    radius = (unit[own] - centres[0]).norm(dim=1).mean()
    distance = (centres[1:] - centres[0]).norm(dim=1).mean()
    return 100 * float((~own[nearest]).float().mean()), float(radius / distance)


def neighbourhood(features: Features, classes: list[str], seed: int) -> Neighbourhood:
    benchmark, history = features.benchmark, features.encoder.history
    new, *old = map(benchmark.label, classes)
    groups = [class_test_rows(benchmark, label)[:MOST_IMAGES] for label in (new, *old)]
    rows, labels = np.concatenate(groups), np.repeat(range(len(groups)), list(map(len, groups)))
    unit, shots = (
        unit_features(features, rows),
        features[benchmark.shots[new - benchmark.protocol.base]][:, 0],
    )
    prototypes = torch.cat([shots.mean(0, keepdim=True), features.base.means[old, 0]])
    plane = embed(F.normalize(torch.cat([unit, shots, prototypes]), dim=1), seed)
    images, shot_points, prototype_points = np.split(plane, [len(unit), len(unit) + len(shots)])
    overlap, spread = overlap_and_spread(unit, labels)
    samples = [benchmark.images.ids[row] for row in rows]
    scale = f"{features.encoder.backbone}, {history.scale}"
    points = images, shot_points, prototype_points
    return Neighbourhood(
        classes, labels, *points, overlap, spread, rows, samples, scale, benchmark.title, seed
    )


def neighbourhoods(
    models: Sources,
    new_class: str | None = None,
    base_classes: Sequence[str] | None = None,
    benchmark: BenchmarkLike | None = None,
    seed: int = 0,
) -> dict[str, Neighbourhood]:
    """A t-SNE of one new class among some base classes, for each model (MoTiC's Fig. 6).

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        new_class: its name. By default the first new class.
        base_classes: by default the three that are nearest to it in the first model.
        benchmark: a run or a recording has its own.
        seed: t-SNE's.

    Returns:
        For each model's name, the points and two measures of overlap, for `plots.tsne_figure`.
    """
    opened = {name: features for name, (_, features) in named_features(models, benchmark).items()}
    first = next(iter(opened.values()))
    names, base = shared_benchmark(opened.values()).classes, first.benchmark.protocol.base
    new_class = new_class or names[base]
    check_choice("new class", new_class, names[base:])
    for name in base_classes or ():
        check_choice("base class", name, names[:base])
    classes = [new_class, *(base_classes or nearest_base_classes(first, new_class))]
    return {name: neighbourhood(features, classes, seed) for name, features in opened.items()}
