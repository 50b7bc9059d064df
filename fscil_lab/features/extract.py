"""Running a frozen encoder over images, once."""

import contextlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab import storage
from fscil_lab.devices import setting
from fscil_lab.encoders import Encoder, virtual_images
from fscil_lab.errors import FscilError
from fscil_lab.images.source import Images
from fscil_lab.paths import cache_folder
from fscil_lab.snapshot import identify

BATCH_PIXELS = {"cpu": 2**17, "mps": 2**20, "cuda": 2**22}  # a CPU wants a batch in its cache


def batch_size(encoder: Encoder, device: torch.device) -> int:
    return max(8, BATCH_PIXELS[device.type] // (encoder.copies * encoder.transform.size**2))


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


def embed(encoder: Encoder, images: Tensor) -> Tensor:
    """uint8 (N, 3, H, W) -> f(T_m x), (N, M, d), on the CPU. The encoder must be in eval mode."""
    with full_precision():
        images = images.to(encoder.mean.device)
        copies = virtual_images(images, encoder.rotations, encoder.colour_orders)
        return encoder(copies.flatten(0, 1)).unflatten(0, copies.shape[:2]).cpu()


def extract(
    encoder: Encoder,
    images: Images,
    rows: np.ndarray,
    device: torch.device,
    flipped: bool = False,
    batch: int | None = None,
) -> Tensor:
    """(N, M, d) features of some rows, or of their mirror images, under the test transform."""
    encoder, batch = frozen_copy(encoder, device), batch or batch_size(encoder, device)
    features = torch.empty(len(rows), encoder.copies, encoder.width)
    for start in range(0, len(rows), batch):
        pixels = images.read(rows[start : start + batch], encoder.transform)
        features[start : start + batch] = embed(encoder, pixels.flip(-1) if flipped else pixels)
    if not features.isfinite().all():
        raise FscilError(f"{encoder!r} gives features that are not finite, so nothing is scored.")
    return features


def cached_extract(
    encoder: Encoder, images: Images, rows: np.ndarray, device: torch.device, flipped: bool
) -> Tensor:
    """`extract`, kept on disk under the weights, the network's code and the pictures."""
    if (network := identify(encoder.network)) is None:
        return extract(encoder, images, rows, device, flipped)
    inputs = vars(encoder.transform), encoder.normalisation, encoder.copies, flipped
    key = storage.digest(network, inputs, images.fingerprint(rows))
    path = cache_folder("features", f"{key}.safetensors")
    with contextlib.suppress(FscilError):  # an absent or damaged cache is made anew
        return storage.read_tensors(path, "cache")[0]["features"]
    features = extract(encoder, images, rows, device, flipped)
    storage.write_tensors(path, "cache", {"features": features})
    return features
