"""A recipe's optimisers, with all their state in tensors that never move.

That makes a checkpoint a plain copy, and lets a CUDA graph see each new learning rate.
"""

import torch
from torch import Tensor

from fscil_lab.training.muon import Muon
from fscil_lab.training.recipe import Network, Recipe


class Optimizers:
    def __init__(self, recipe: Recipe, network: Network, device: torch.device) -> None:
        encoder_lr = recipe.lr if recipe.encoder_lr is None else recipe.encoder_lr
        self.peaks = torch.tensor([encoder_lr, recipe.lr, recipe.muon_lr], device=device)
        self.rates = [torch.zeros((), device=device) for _ in self.peaks]

        learnt = {name: p for name, p in network.named_parameters() if p.requires_grad}
        encoder = [learnt.pop(name) for name in list(learnt) if name.startswith("encoder.")]
        self.all: list[torch.optim.Optimizer] = []
        if recipe.optimizer == "muon":
            # Every 3×3 convolution but the stem, which has three input channels.
            inner = {p: None for p in encoder if p.shape[2:] == (3, 3) and p.shape[1] > 3}
            encoder = [p for p in encoder if p not in inner]
            self.all.append(Muon(inner, self.rates[2], recipe.momentum))
        groups = [
            {"params": parameters, "lr": rate}
            for parameters, rate in zip((encoder, list(learnt.values())), self.rates, strict=False)
            if parameters
        ]
        optimizer: torch.optim.Optimizer
        if recipe.optimizer == "adam":
            optimizer = torch.optim.Adam(
                groups,
                weight_decay=recipe.weight_decay,
                fused=True,
                capturable=device.type == "cuda",
            )
        else:
            optimizer = torch.optim.SGD(
                groups,
                momentum=recipe.momentum,
                nesterov=recipe.nesterov and recipe.momentum > 0,
                weight_decay=recipe.weight_decay,
                fused=True,
            )
        _allocate_state(optimizer)
        self.all.append(optimizer)

    def set_rate(self, share: float) -> None:
        for rate, peak in zip(self.rates, self.peaks, strict=True):
            torch.mul(peak, share, out=rate)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{position}.{name}": value
            for number, optimizer in enumerate(self.all)
            for position, entries in optimizer.state_dict()["state"].items()
            for name, value in entries.items()
            if value is not None
        }


def _allocate_state(optimizer: torch.optim.Optimizer) -> None:
    """torch makes its buffers in the first step, so take one at rate 0 and clear them."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    for entries in optimizer.state.values():
        for value in entries.values():
            if value is not None:
                value.zero_()
