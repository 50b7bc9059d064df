"""A 3×3 convolution of small maps as three matrix products (Lavin and Gray, arXiv 1509.09308).

Convolving a row of n pixels with 3 taps multiplies two polynomials. Their product has n + 2
coefficients, so its values at n + 2 points fix it: evaluate both, multiply, and interpolate. An
8×8 map then takes 100 multiplications for each pair of channels, not 576, and autograd's backward
pass saves as much. Rounding grows with the map, to about 5e-5 of the output at 8×8.
"""

from functools import cache

import torch
from torch import Tensor

LARGEST_MAP = 8


def _evaluation(coefficients: int, points: int) -> Tensor:
    """(points, coefficients). Evenly spread slopes, in homogeneous form, keep rounding small."""
    angles = torch.pi * torch.arange(points, dtype=torch.float64)[:, None] / points
    powers = torch.arange(coefficients)
    return angles.sin() ** powers * angles.cos() ** powers.flip(0)


@cache
def _transforms(height: int, width: int) -> tuple[Tensor, ...]:
    """Of a map (P, H·W), of a kernel (P, 9), and back to a map (H·W, P), for P = (H+2)(W+2)."""

    def along(pixels: int) -> tuple[Tensor, ...]:
        points = pixels + 2
        # torch's convolution does not flip its kernel, and `same` padding drops both ends.
        back = _evaluation(points, points).inverse()[1:-1]
        return _evaluation(pixels, points), _evaluation(3, points).flip(1), back.contiguous()

    pairs = zip(along(height), along(width), strict=True)
    return tuple(torch.kron(down, across).float() for down, across in pairs)


def winograd_conv(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d(x, weight, padding=1)` in float32: x (N, C, H, W), weight (K, C, 3, 3)."""
    count, channels, height, width = x.shape
    of_map, of_kernel, back = _transforms(height, width)
    # In channels-last memory, none of these changes of shape copies the maps.
    maps = torch.bmm(of_map.expand(count, -1, -1), x.permute(0, 2, 3, 1).flatten(1, 2))
    kernels = of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    products = torch.bmm(maps.transpose(0, 1), kernels.unflatten(1, (channels, -1)))  # (P, N, K)
    out = torch.bmm(back.expand(count, -1, -1), products.transpose(0, 1))
    return out.view(count, height, width, -1).permute(0, 3, 1, 2)


def pays(x: Tensor, weight: Tensor) -> bool:
    """On a CPU in float32, with enough channels and images to earn back the transforms."""
    count, channels, height, width = x.shape
    return (
        x.device.type == "cpu"
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")  # bfloat16 is too coarse for it, and fast anyway
        and 1 < max(height, width) <= LARGEST_MAP
        and min(channels, len(weight)) >= 64
        and count >= 32
        and channels * max(height, width) <= 64 * count
    )
