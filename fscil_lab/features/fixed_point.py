"""Features as whole numbers, so that a recording stays small. float16 would move scores by 0.05."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

NARROW, WIDE = 64, 512  # channels; the wider a feature, the more of its rounding averages away
WIDE_STEP = 0.08  # as a share of a typical channel's standard deviation


def packed(features: Tensor) -> dict[str, Tensor]:
    """(N, M, d) -> whole numbers of each channel's `step`, counted from its `middle`."""
    width, (low, high) = features.shape[-1], features.aminmax(dim=0)
    # Around their means, all channels have the same commonest numbers, which deflates best.
    middle = features.mean(0) if width > WIDE else (low + high) / 2
    dtype = torch.int16 if width <= NARROW else torch.int8
    finest = WIDE_STEP * float(features.var(0).mean().sqrt()) if width > WIDE else 1e-12
    step = ((features - middle).abs().amax(0) / torch.iinfo(dtype).max).clamp(min=finest)
    numbers = ((features - middle) / step).round().to(dtype)
    scale = {"middle": middle, "step": step}
    if width <= NARROW:
        return scale | {"features": numbers}
    deflate = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # there are no repeats to look for
    stream = deflate.compress(numbers.numpy().tobytes()) + deflate.flush()
    return scale | {"deflated": torch.tensor(np.frombuffer(stream, np.uint8))}


def unpacked(stored: Mapping[str, Tensor]) -> Tensor:
    step = stored["step"]
    if "deflated" not in stored:
        return stored["features"] * step + stored["middle"]
    numbers = np.frombuffer(zlib.decompress(stored["deflated"].numpy().data), np.int8)
    return torch.tensor(numbers).view(-1, *step.shape) * step + stored["middle"]
