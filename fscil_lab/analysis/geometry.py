"""Where classes lie in feature space, and which are taken for which."""

import numpy as np
import torch.nn.functional as F

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.evaluation.result import Result
from fscil_lab.features.cosines import pair_cosines
from fscil_lab.runs.evaluate import result_of
from fscil_lab.runs.models import Source, Sources, features_of, named_features
from fscil_lab.tables import Table


def class_test_rows(benchmark: Benchmark, label: int) -> np.ndarray:
    return benchmark.test[benchmark.labels[benchmark.test] == label]


def geometry_table(models: Sources, benchmark: BenchmarkLike | None = None) -> Table:
    """For each model, the mean cosine between and within its base classes.

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        benchmark: a run or a recording has its own.
    """
    opened = {name: features for name, (_, features) in named_features(models, benchmark).items()}
    rows = [(name, *pair_cosines(features)) for name, features in opened.items()]
    data = next(iter(opened.values())).benchmark.title
    return Table(rows, columns=["model", "between classes", "within a class"]).captioned(
        f"Measured here: mean cosine over pairs of base-class test images of {data}."
    )


def between_class_cosine(model: Source) -> float:
    """The mean cosine between a model's test images of different base classes, as L_MoTi raises."""
    return pair_cosines(features_of(model))[0]


def nearest_base_classes(model: Source, name: str, count: int = 3) -> list[str]:
    """The `count` base classes whose prototypes are nearest to the test images of class `name`."""
    features = features_of(model)
    benchmark = features.benchmark
    label = benchmark.label(name)
    centre = features[class_test_rows(benchmark, label)][:, 0].mean(0, keepdim=True)
    order = F.cosine_similarity(centre, features.base.means[:, 0]).argsort(descending=True)
    return [benchmark.classes[other] for other in order.tolist() if other != label][:count]


def confusions(result: Result | Source, count: int = 10, session: int | None = None) -> Table:
    """The `count` commonest mistakes of a result or a run, by default in its last session."""
    result = result_of(result)
    counts = result.confusion(session)
    shares = 100 * counts / counts.sum(1, keepdims=True)
    np.fill_diagonal(shares, 0)
    worst = np.argsort(-shares, axis=None, kind="stable")[:count]

    def described(label: int) -> str:
        return f"{result.classes[label]} ({'base' if label < result.protocol.base else 'new'})"

    pairs = zip(*np.unravel_index(worst, shares.shape), strict=True)
    rows = [(described(a), described(b), shares[a, b]) for a, b in pairs if shares[a, b]]
    return Table(rows, columns=["true class", "taken for", "% of its images"]).captioned(
        result.caption
    )


def mistake_kinds(result: Result | Source) -> Table:
    """A table of how a result's last mistakes divide between base and new classes."""
    result = result_of(result)
    wrong = result.confusion()
    np.fill_diagonal(wrong, 0)
    sides = {"base": slice(result.protocol.base), "new": slice(result.protocol.base, None)}
    rows = [(a, b, int(wrong[sides[a], sides[b]].sum())) for a in sides for b in sides]
    table = Table(rows, columns=["true class", "taken for another", "images"])
    table["% of all mistakes"] = 100 * table["images"] / max(1, wrong.sum())
    return table.captioned(result.caption, scores=["% of all mistakes"])
