"""Linear centred kernel alignment (Kornblith et al., 2019): how alike two representations are."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import storage
from fscil_lab.datasets.protocol import by_class
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.devices import default_device, pick_device
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.features.extract import batch_size, frozen_copy, full_precision
from fscil_lab.features.features import Features
from fscil_lab.paths import bundled
from fscil_lab.runs.models import Sources, named_features, shared_benchmark

MOST_IMAGES = 2000  # memory is 4 bytes × images² for each layer
MOST_ROWS = 10_000  # of two plain arrays
WHOLE = "features"
BLOCK = 2**22  # values of a layer's output held at a time


def gram(outputs: Any) -> Tensor:
    """XXᵀ of column-centred outputs (N, D), at unit norm. It reads a few columns at a time."""
    count, width = outputs.shape
    total = torch.zeros(count, count, dtype=torch.float64)
    for start in range(0, width, step := max(1, BLOCK // count)):
        columns = torch.as_tensor(outputs[:, start : start + step]).float()
        centred = columns - columns.mean(0)
        total += centred @ centred.T
    return (total / total.norm().clamp(min=1e-300)).float()


def _u_centred(grams: Tensor) -> Tensor:
    """Dot products of these are the unbiased HSIC (Song et al., 2012), up to a constant."""
    count = grams.shape[-1]
    if count < 4:
        raise FscilError("The unbiased estimator needs 4 or more images.")
    off_diagonal = 1 - torch.eye(count)
    grams = grams * off_diagonal
    rows = grams.sum(-1, keepdim=True) / (count - 2)
    return (
        grams.sub_(rows)
        .sub_(rows.mT)
        .add_(rows.sum(-2, keepdim=True) / (count - 1))
        .mul_(off_diagonal)
    )


def alignments(grams: Tensor, unbiased: bool) -> np.ndarray:
    """(L, N, N) -> (L, L): CKA = ‖YᵀX‖²/(‖XᵀX‖·‖YᵀY‖), which is the cosine of two Gram matrices."""
    flat = (_u_centred(grams) if unbiased else grams).flatten(1)
    products = torch.stack([part.double() @ part.double().T for part in flat.split(2**16, 1)]).sum(
        0
    )
    norms = products.diagonal().sqrt().clamp(min=1e-150)
    return (products / norms / norms[:, None]).numpy()


def cka(x: Any, y: Any, unbiased: bool = False) -> float:
    """Linear CKA, from 0 to 1, of two representations of the same images.

    Args:
        x, y: (N, ...) each, as tensors or arrays.
        unbiased: use the estimator that does not grow with the width, and may fall below 0.

    Example:
        >>> import torch
        >>> import fscil_lab as fl
        >>> x = torch.rand(20, 8)
        >>> round(fl.analysis.cka(x, 3 * x), 3)
        1.0
    """
    x, y = (
        e.detach().cpu() if isinstance(e, Tensor) else torch.tensor(np.array(e, np.float32))
        for e in (x, y)
    )
    if not (x.dim() and y.dim() and len(x) == len(y) >= 2):
        raise FscilError(
            f"CKA needs the same 2 or more images, not {tuple(x.shape)} and {tuple(y.shape)}."
        )
    if len(x) > MOST_ROWS:
        raise FscilError(
            f"CKA compares every pair, so it takes up to {MOST_ROWS:,} images. Give a sample."
        )
    if not (x.isfinite().all() and y.isfinite().all()):
        raise FscilError("CKA needs finite values, and these hold NaN or infinity.")
    return float(
        alignments(torch.stack([gram(each.reshape(len(each), -1)) for each in (x, y)]), unbiased)[
            0, 1
        ]
    )


def block_names(features: Features) -> list[str]:
    """Features without their network, or a network with no blocks, count as one."""
    return list(features.encoder.blocks()) or [WHOLE]


def block_grams(features: Features, rows: np.ndarray) -> Iterator[Tensor]:
    """Of each block's flattened output. Outputs wait on disk: at 224 pixels they are gigabytes."""
    if block_names(features) == [WHOLE]:
        yield gram(features[rows][:, 0])
        return
    device, benchmark = pick_device(features.device), features.benchmark
    encoder = frozen_copy(features.encoder, device)
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in encoder.blocks()]
        for block, file in zip(encoder.blocks().values(), files, strict=True):
            block.register_forward_hook(
                lambda _, __, out, file=file: out.cpu().contiguous().numpy().tofile(file)
            )
        with full_precision():
            for start in range(0, len(rows), step := batch_size(encoder, device)):
                encoder(
                    benchmark.images.read(rows[start : start + step], encoder.transform).to(device)
                )
        for file in files:
            yield gram(np.memmap(file, np.float32, "c").reshape(len(rows), -1))


@dataclass(frozen=True, repr=False)
class LayerCKA:
    """CKA between every block of every model, by both estimators."""

    layers: dict[str, list[str]]
    biased: np.ndarray
    unbiased: np.ndarray
    description: str
    samples: list[str]
    seed: int
    recorded: bool = False

    @property
    def caption(self) -> str:
        return f"{'Ours, recorded' if self.recorded else 'Measured here'}: {self.description}"

    def matrix(self, model: str, other: str | None = None, unbiased: bool = False) -> np.ndarray:
        """(blocks of `model`, blocks of `other`), by default of one model with itself."""
        owners = np.array([name for name, layers in self.layers.items() for _ in layers])
        for name in (model, other or model):
            check_choice("model", name, self.layers)
        whole = self.unbiased if unbiased else self.biased
        return whole[owners == model][:, owners == (other or model)]

    def between_blocks(self, model: str, unbiased: bool = False) -> float:
        """The mean over pairs of different blocks."""
        matrix = self.matrix(model, unbiased=unbiased)
        return float(matrix[~np.eye(len(matrix), dtype=bool)].mean())

    def save(self, path: Path, command: str) -> None:
        matrices = {name: getattr(self, name).round(4).tolist() for name in ("biased", "unbiased")}
        storage.write_json(path, "cka", asdict(self) | matrices | {"command": command}, indent=None)

    def __repr__(self) -> str:
        means = [f"{name}: {self.between_blocks(name):.3f}" for name in self.layers]
        return "\n".join(["Mean CKA between different blocks", *means, self.caption])


def layer_cka(
    models: Sources | LayerCKA | None = None,
    benchmark: BenchmarkLike | None = None,
    per_class: int = 10,
    seed: int = 0,
    device: str | None = None,
) -> LayerCKA:
    """CKA between every block of every model (MoTiC's Fig. 7).

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. With none, the
            recorded matrices of CIFAR-100's encoders.
        benchmark: where the images come from. A run has its own.
        per_class: the test images of each class.
        seed: picks them.
        device: where to encode them. By default the best that is present.

    Returns:
        The matrices, for `plots.cka_figure` and `widgets.cka`.
    """
    if isinstance(models, LayerCKA):
        return models
    if models is None:
        stored = storage.read_json(bundled("data", "cifar100", "cka.json"), "cka")
        matrices = np.array(stored["biased"]), np.array(stored["unbiased"])
        rest = {key: stored[key] for key in ("description", "samples", "seed")}
        return LayerCKA(stored["layers"], *matrices, **rest, recorded=True)
    opened = {name: features for name, (_, features) in named_features(models, benchmark).items()}
    benchmark = shared_benchmark(opened.values())
    generator = np.random.default_rng(seed)
    members = by_class(benchmark.test, benchmark.labels, len(benchmark.classes))
    rows = np.concatenate([generator.permutation(some)[: max(0, per_class)] for some in members])
    if not 4 <= len(rows) <= MOST_IMAGES:
        raise FscilError(f"CKA takes 4 to {MOST_IMAGES} images, and per_class gives {len(rows)}.")
    encoders = {name: features.encoder for name, features in opened.items()}
    with default_device(device):
        grams = torch.stack([g for each in opened.values() for g in block_grams(each, rows)])
    scales = "; ".join(dict.fromkeys(f"{e.backbone}, {e.history.scale}" for e in encoders.values()))
    return LayerCKA(
        {name: block_names(features) for name, features in opened.items()},
        alignments(grams, unbiased=False),
        alignments(grams, unbiased=True),
        f"linear CKA on {len(rows)} test images of {benchmark.title}, seed {seed} ({scales}).",
        [benchmark.images.ids[row] for row in rows],
        seed,
    )
