"""Convolutions that take whichever of several equal calculations suits the device and the map.

On a CPU, a single output pixel is one matrix product, and in training small maps with many channels
go through winograd.py. On CUDA, cuDNN is slow at 16 or 32 channels, so training folds those: in
channels-last memory, f neighbouring pixels of C channels can be read for free as one pixel of f·C,
and the convolution is then another 3×3 convolution with a banded weight. The stored weight is
always the same.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.devices import borrowed_generator
from fscil_lab.encoders import winograd

WIDE = 64


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2, bias=False)

    def one_pixel(self, x: Tensor) -> Tensor:
        """Only the taps that meet the map: of a 3×3 kernel on a 1×1 map, one in nine."""
        middle, (height, width) = self.kernel_size[0] // 2, x.shape[2:]
        # Cut in channels-last order, so that the gradient comes back in the weight's own layout.
        taps = self.weight.permute(0, 2, 3, 1)[:, middle : middle + height, middle : middle + width]
        met = x.permute(0, 2, 3, 1)[:, : taps.shape[1], : taps.shape[2]]
        return F.linear(met.flatten(1), taps.flatten(1))[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type == "cpu" and max(x.shape[2:]) <= self.stride[0]:
            return self.one_pixel(x)
        return super().forward(x)


class Conv3x3(Conv):
    band: Tensor

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride)
        self.fold = fold = min(8, max(1, WIDE // inputs)) if stride == 1 else 1
        # band[a, b, j, k]: tap k of output pixel a reads pixel b of the folded neighbour j.
        band = torch.zeros(fold, fold, 3, 3)
        for a in range(fold):
            for k in range(3):
                band[a, (a + k - 1) % fold, (a + k - 1) // fold + 1, k] = 1
        self.register_buffer("band", band, persistent=False)

    def folded(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        banded = torch.einsum("abjk,ocik->aoijbc", self.band, self.weight)
        weight = banded.flatten(4).flatten(0, 1).permute(0, 3, 1, 2)
        wide = x.permute(0, 2, 3, 1).reshape(count, height, width // self.fold, -1)
        out = F.conv2d(wide.permute(0, 3, 1, 2), weight, padding=1)
        return out.permute(0, 2, 3, 1).reshape(count, height, width, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and self.training and self.fold > 1 and x.shape[-1] % self.fold == 0:
            return self.folded(x)
        if self.training and self.stride == (1, 1) and winograd.pays(x, self.weight):
            return winograd.winograd_conv(x, self.weight)
        return super().forward(x)


def adopt_convolutions(network: nn.Module) -> None:
    """Swap a standard ResNet's convolutions, but for its stem, for ours with the same weights."""
    for block in list(network.modules()):
        for name, plain in block.named_children():
            if type(plain) is nn.Conv2d and (size := plain.kernel_size[0]) <= 3:
                widths, stride = (plain.in_channels, plain.out_channels), plain.stride[0]
                with borrowed_generator():  # the seed's later draws stay the same
                    ours = Conv3x3(*widths, stride) if size == 3 else Conv(*widths, size, stride)
                ours.weight = plain.weight
                setattr(block, name, ours)
