"""ResNets for small images, with torchvision's names for their weights."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.encoders.convolution import Conv3x3


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = Conv3x3(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = Conv3x3(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
        out += self.downsample(x)
        return F.relu(out, inplace=True)


def initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")


class CifarResNet(nn.Module):
    """He et al., 2016. Three stages of `blocks` blocks: 3 give ResNet-20, 1 gives ResNet-8."""

    def __init__(self, blocks: int) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            rest = (Block(outputs, outputs, 1) for _ in range(blocks - 1))
            return nn.Sequential(Block(inputs, outputs, stride), *rest)

        self.conv1, self.bn1 = Conv3x3(3, 16), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = stage(16, 16, 1), stage(16, 32, 2), stage(32, 64, 2)
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, 64). The last block ends in ReLU, so features are non-negative."""
        x = F.relu(self.bn1(self.conv1(x)), inplace=True)
        return self.layer3(self.layer2(self.layer1(x))).mean((2, 3))


def unit(convolution: nn.Conv2d, pool: bool = False) -> nn.Sequential:
    """Pooling first leaves BatchNorm and ReLU a quarter of the values."""
    pooling = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
    return nn.Sequential(
        convolution, pooling, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(True)
    )


class ResNet9(nn.Module):
    """Ours, for CPUs: three stages, each a convolution that halves the map and a residual block.

    Most of its multiplications are on small, wide maps. There they cost a CPU least, and little
    time goes to BatchNorm.
    """

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Conv2d(3, 32, 4, stride=2, padding=1, bias=False)
        self.layer1 = nn.Sequential(unit(stem), Block(32, 32, 1))
        self.layer2 = nn.Sequential(unit(Conv3x3(32, 96, stride=2)), Block(96, 96, 1))
        self.layer3 = nn.Sequential(unit(Conv3x3(96, 192), pool=True), Block(192, 192, 1))
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, 192)"""
        return self.layer3(self.layer2(self.layer1(x))).mean((2, 3))


class PooledBlock(nn.Module):
    """ResNet-12's block: three convolutions, a projected shortcut, and max pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = Conv3x3(inputs, outputs), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = Conv3x3(outputs, outputs), nn.BatchNorm2d(outputs)
        self.conv3, self.bn3 = Conv3x3(outputs, outputs), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        out = F.leaky_relu(self.bn1(self.conv1(x)), 0.1)
        out = F.leaky_relu(self.bn2(self.conv2(out)), 0.1)
        return F.max_pool2d(F.leaky_relu(self.bn3(self.conv3(out)) + self.downsample(x), 0.1), 2)


class ResNet12(nn.Module):
    """The few-shot literature's ResNet-12 (Lee et al., 2019), without its DropBlock."""

    def __init__(self) -> None:
        super().__init__()
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(PooledBlock(*widths)) for widths in pairwise((3, 64, 160, 320, 640))
        )
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, 640)"""
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))
