"""The small CIFAR ResNets (He et al., 2016), with torchvision's names for their weights."""

import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.encoders.folding import Conv3x3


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


class CifarResNet(nn.Module):
    """Three stages of `blocks` blocks: 3 give ResNet-20, 1 gives ResNet-8."""

    width = 64

    def __init__(self, blocks: int) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            rest = (Block(outputs, outputs, 1) for _ in range(blocks - 1))
            return nn.Sequential(Block(inputs, outputs, stride), *rest)

        self.conv1, self.bn1 = Conv3x3(3, 16), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = stage(16, 16, 1), stage(16, 32, 2), stage(32, 64, 2)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, 64). The last block ends in ReLU, so features are non-negative."""
        x = F.relu(self.bn1(self.conv1(x)), inplace=True)
        return self.layer3(self.layer2(self.layer1(x))).mean((2, 3))
