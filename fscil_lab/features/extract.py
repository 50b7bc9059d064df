"""Running a frozen encoder over images, once."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from fscil_lab import storage
from fscil_lab.devices import setting, training_dtype
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.low_rank import merge_updates
from fscil_lab.errors import FscilError
from fscil_lab.images.source import Images
from fscil_lab.paths import cache_folder
from fscil_lab.snapshot import identify

BATCH_PIXELS = {"cpu": 2**17, "mps": 2**20, "cuda": 2**22}  # a CPU wants a batch in its cache
PIECE_PIXELS = 2**24  # cached at a time, which is all that an interruption loses
LARGE = 15_000_000  # parameters


def batch_size(encoder: Encoder, device: torch.device) -> int:
    return max(8, BATCH_PIXELS[device.type] // (encoder.copies * encoder.test_sizes[-1] ** 2))


def frozen_copy(encoder: Encoder, device: torch.device) -> Encoder:
    """The caller's encoder keeps its device, mode and flags."""
    return deepcopy(encoder).to(device).eval().requires_grad_(False)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """No gradients, and true float32: a GPU may otherwise round its inputs to 10 bits."""
    backends: Any = torch.backends
    operations = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    with torch.no_grad(), contextlib.ExitStack() as stack:
        for operation in operations:
            stack.enter_context(setting(operation, "fp32_precision", "ieee"))
        yield


def mirror_mean(encode: Callable[[bool], Tensor], mirror: bool) -> Tensor:
    """`encode(flipped)` of the images, with `mirror` averaged with that of their mirror images."""
    return (encode(False) + encode(True)) / 2 if mirror else encode(False)


def extraction_dtype(encoder: Encoder, device: torch.device) -> torch.dtype:
    """A small encoder stays in float32, so that its scores are the same on every machine."""
    large = sum(parameter.numel() for parameter in encoder.parameters()) > LARGE
    return training_dtype(device) if large else torch.float32


class Embedder:
    """A frozen copy of an encoder, made ready to run fast on a device."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.encoder, self.device = frozen_copy(encoder, device), device
        self.dtype, self.batch = extraction_dtype(encoder, device), batch_size(encoder, device)
        merge_updates(self.encoder.network)
        for layer in self.encoder.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):  # or autocast would round them every batch
                layer.weight.data = layer.weight.data.to(self.dtype)

    def __call__(self, images: Tensor, flipped: bool = False) -> Tensor:
        """uint8 (N, 3, H, W) -> f(T_m x), (N, M, d) in float32, on the CPU."""
        encoder, half = self.encoder, self.dtype != torch.float32
        precision = torch.autocast(self.device.type, self.dtype) if half else full_precision()
        with torch.no_grad(), precision:
            features = encoder.embed((images.flip(-1) if flipped else images).to(self.device)).cpu()
        if not features.isfinite().all():
            raise FscilError(f"{encoder!r} gives features that are not finite.")
        return features

    def rows(self, images: Images, rows: np.ndarray, flipped: bool) -> Iterator[Tensor]:
        """Features batch by batch. The next batch is decoded while this one is encoded."""
        with ThreadPoolExecutor(1) as reader:
            batches = (rows[at : at + self.batch] for at in range(0, len(rows), self.batch))
            pending = (reader.submit(images.read, b, self.encoder.transform) for b in batches)
            for batch, _ in pairwise(chain(pending, [None])):
                yield self(batch.result(), flipped)  # type: ignore[union-attr]


def encoding_bar(images: int) -> tqdm:
    """It shows only if the work takes a while, and spares a job's log file."""
    interval = 0.2 if sys.stderr.isatty() else 5
    return tqdm(None, "Encoding", images, leave=False, mininterval=interval, unit="image", delay=5)


def extract(
    encoder: Encoder,
    images: Images,
    rows: np.ndarray,
    device: torch.device,
    flipped: bool = False,
    cached: bool = False,
) -> Tensor:
    """(N, M, d) features of some rows, or of their mirror images, under the test transform.

    With `cached` they are kept on disk piece by piece, so that an interrupted call resumes.
    """
    embedder = cache(partial(Embedder, encoder, device))  # not made if every piece is on disk
    key = _cache_key(encoder, device, flipped) if cached else None
    features = torch.empty(len(rows), encoder.copies, encoder.width)
    length = max(64, PIECE_PIXELS // encoder.transform.size**2)
    with encoding_bar(len(rows)) as bar:
        for start in range(0, len(rows), length):
            piece, into = rows[start : start + length], features[start : start + length]
            if key:
                name = storage.digest(key, images.fingerprint(piece))
                path = cache_folder("features", f"{name}.safetensors")
                with contextlib.suppress(FscilError):  # an absent or damaged piece is made anew
                    into[:] = storage.read_tensors(path, "cache")[0]["features"]
                    bar.total -= len(piece)
                    continue
            batches = embedder().rows(images, piece, flipped)
            for place, batch in zip(into.split(embedder().batch), batches, strict=True):
                place[:] = batch
                bar.update(len(batch))
            if key:
                storage.write_tensors(path, "cache", {"features": into})
    return features


def _cache_key(encoder: Encoder, device: torch.device, flipped: bool) -> list | None:
    """The weights, the network's code and its input; None if that code cannot be identified."""
    if (network := identify(encoder.network)) is None:
        return None
    inputs = vars(encoder.transform), encoder.zoom, encoder.normalisation, encoder.copies, flipped
    return [network, inputs, encoder.token_blocks, str(extraction_dtype(encoder, device))]
