"""Random crops for a whole batch, with a draw per image.

Boxes are drawn on the CPU, so that a seed means the same on every device. A box is
(top, left, height, width) in whole pixels of the stored square.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ATTEMPTS = 10  # as torchvision's RandomResizedCrop
CPU_PIXELS = 2**18  # resized at a time, so that they stay in its cache
LARGE = 96  # from this side up, a CPU resizes uint8 images faster one at a time


def shifted_boxes(count: int, side: int, generator: np.random.Generator) -> np.ndarray:
    """Pad by an eighth (4 pixels of CIFAR's 32) and crop back to size."""
    pad = side // 8
    corners = generator.integers(-pad, pad + 1, (count, 2))
    return np.hstack([corners, np.full((count, 2), side)])


def plain_boxes(count: int, side: int, size: int, generator: np.random.Generator) -> np.ndarray:
    """A `size`² window anywhere inside the image."""
    corners = generator.integers(0, side - size + 1, (count, 2))
    return np.hstack([corners, np.full((count, 2), size)])


def resized_boxes(
    aspects: np.ndarray,
    side: int,
    area: tuple[float, float],
    ratio: float,
    generator: np.random.Generator,
) -> np.ndarray:
    """A share `area` of each photo, with width / height between 1 / `ratio` and `ratio`.

    Photos are stored squashed into squares; `aspects` (N,) are their true width / height.
    """
    count = len(aspects)
    share = generator.uniform(*area, (count, ATTEMPTS))
    shape = ratio ** generator.uniform(-1, 1, (count, ATTEMPTS)) / aspects[:, None]
    sizes = np.rint(side * np.sqrt(np.stack([share / shape, share * shape], -1)))
    fits = ((sizes >= 1) & (sizes <= side)).all(-1)
    size = sizes[np.arange(count), fits.argmax(1)]
    corner = np.floor(generator.random((count, 2)) * (side - size + 1))

    # Where no attempt fits, take the largest central box of an allowed shape.
    nearest = aspects.clip(1 / ratio, ratio) / aspects
    central = np.rint(side * np.stack([1 / nearest, nearest], -1)).clip(1, side)
    failed = ~fits.any(1)
    size[failed], corner[failed] = central[failed], (side - central[failed]) // 2
    return np.hstack([corner, size]).astype(np.int64)


def centred_within(boxes: np.ndarray, others: np.ndarray, side: int) -> np.ndarray:
    """Move each box just so far that its centre lies in the other box, and it in the image."""
    sizes = boxes[:, 2:]
    corners = boxes[:, :2].clip(
        others[:, :2] - sizes // 2, others[:, :2] + others[:, 2:] - sizes // 2
    )
    return np.hstack([corners.clip(0, side - sizes), sizes])


def _resampling(start: Tensor, length: Tensor, side: int, size: int) -> Tensor:
    """(N, size, side) weights of antialiased bilinear resizing along one axis of each box."""
    start, length = start.view(-1, 1, 1), length.view(-1, 1, 1)
    step = length / size
    centres = start + step * (torch.arange(size, device=start.device).view(-1, 1) + 0.5)
    pixels = torch.arange(side, device=start.device) + 0.5
    weights = (1 - (pixels - centres).abs() / step.clamp(min=1)).clamp(min=0)
    weights = weights * ((pixels > start) & (pixels < start + length))
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)  # outside the image: black


def crop(images: Tensor, boxes: np.ndarray, flips: np.ndarray, size: int) -> Tensor:
    """Cut out, resize and mirror: uint8 (N, 3, S, S) -> uint8 (N, 3, size, size)."""
    side = images.shape[-1]
    inside = boxes.min() >= 0 and (boxes[:, :2] + boxes[:, 2:]).max() <= side
    if images.device.type == "cpu" and side >= LARGE and inside:
        return _crop_singly(images, boxes, flips, size)
    if images.device.type == "cpu" and len(images) > (most := max(1, CPU_PIXELS // side**2)):
        parts = (slice(start, start + most) for start in range(0, len(images), most))
        return torch.cat([crop(images[part], boxes[part], flips[part], size) for part in parts])
    # Resizing is linear along each axis, so all three steps are two matrix products.
    top, left, height, width = torch.from_numpy(boxes).float().to(images.device).T
    down, across = _resampling(top, height, side, size), _resampling(left, width, side, size)
    mirrored = torch.from_numpy(flips).to(images.device).view(-1, 1, 1)
    across = torch.where(mirrored, across.flip(1), across)
    narrowed = images.float().flatten(1, 2) @ across.mT
    return (down[:, None] @ narrowed.unflatten(1, (3, side))).round_().byte()


def _crop_singly(images: Tensor, boxes: np.ndarray, flips: np.ndarray, size: int) -> Tensor:
    out = torch.empty(len(images), size, size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    for row, (top, left, height, width) in enumerate(boxes.tolist()):
        window = images[row : row + 1, :, top : top + height, left : left + width]
        resized = F.interpolate(window, size, mode="bilinear", antialias=True)
        out[row : row + 1] = resized.flip(-1) if flips[row] else resized
    return out
