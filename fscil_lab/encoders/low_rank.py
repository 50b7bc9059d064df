"""Low-rank updates (LoRA; Hu et al., 2021) of a frozen network's linear layers."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab.errors import FscilError


class LowRankLinear(nn.Linear):
    """y = Wx + b + BAx, with A (rank, inputs) and B (outputs, rank). Only A and B learn."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__(frozen.in_features, frozen.out_features, device="meta")
        self.weight, self.bias = frozen.weight, frozen.bias
        self.lora_a = nn.Parameter(torch.randn(rank, self.in_features) / self.in_features**0.5)
        self.lora_b = nn.Parameter(torch.zeros(self.out_features, rank))  # so it starts unchanged

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + F.linear(F.linear(x, self.lora_a), self.lora_b)

    def merge(self) -> nn.Linear:
        """The plain layer with the weight W + BA, which costs nothing extra to run."""
        plain = nn.Linear(self.in_features, self.out_features, device="meta")
        weight = nn.Parameter((self.weight + self.lora_b @ self.lora_a).detach(), False)
        plain.weight, plain.bias = weight, self.bias
        return plain


def last_linear_layers(network: nn.Module, share: float) -> list[str]:
    names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if not names:
        raise FscilError("LoRA tunes linear layers, and this network has none. Use a transformer.")
    return names[-math.ceil(share * len(names)) :]


def add_updates(network: nn.Module, ranks: dict[str, int]) -> None:
    """Freeze the network, and give each named linear layer an update of that rank."""
    network.requires_grad_(False)
    for name, rank in ranks.items():
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, LowRankLinear(layer, rank))


def updates(network: nn.Module) -> dict[str, LowRankLinear]:
    return {n: layer for n, layer in network.named_modules() if isinstance(layer, LowRankLinear)}


def merge_updates(network: nn.Module) -> None:
    for name, layer in updates(network).items():
        network.set_submodule(name, layer.merge())


def frozen_weights(network: nn.Module) -> set[str]:
    """The names of the parameters that its updates left as they were."""
    return {name for name, _ in network.named_parameters() if ".lora_" not in name}
