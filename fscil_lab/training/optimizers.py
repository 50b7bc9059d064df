"""A method's optimisers, with all their state in tensors that never move.

That makes a checkpoint a plain copy, and lets a CUDA graph see each new learning rate.
"""

import torch
from torch import Tensor

from fscil_lab.errors import FscilError
from fscil_lab.training.muon import Muon
from fscil_lab.training.network import Network
from fscil_lab.training.settings import TrainingSettings


class Optimizers:
    def __init__(self, settings: TrainingSettings, network: Network, device: torch.device) -> None:
        encoder_lr = settings.lr if settings.encoder_lr is None else settings.encoder_lr
        muon_lr = settings.muon_lr * encoder_lr / settings.lr
        self.peaks = torch.tensor([encoder_lr, settings.lr, muon_lr], device=device)
        self.rates = [torch.zeros((), device=device) for _ in self.peaks]

        learnt = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if not learnt:
            raise FscilError("Every parameter is frozen, so there is nothing to train.")
        encoder = [learnt.pop(name) for name in list(learnt) if name.startswith("encoder.")]
        self.all: list[torch.optim.Optimizer] = []
        if settings.optimizer == "muon":
            # Every 3×3 convolution but the stem, which has three input channels.
            inner = {p: None for p in encoder if p.shape[2:] == (3, 3) and p.shape[1] > 3}
            encoder = [p for p in encoder if p not in inner]
            if inner:
                self.all.append(Muon(inner, self.rates[2], settings.momentum))
        groups = [
            {"params": parameters, "lr": rate}
            for parameters, rate in zip((encoder, list(learnt.values())), self.rates, strict=False)
            if parameters
        ]
        optimizer: torch.optim.Optimizer
        if settings.optimizer in ("adam", "adamw"):
            optimizer = torch.optim.Adam(
                groups,
                weight_decay=settings.weight_decay,
                decoupled_weight_decay=settings.optimizer == "adamw",
                fused=True,
                capturable=device.type == "cuda",
            )
        else:
            optimizer = torch.optim.SGD(
                groups,
                momentum=settings.momentum,
                nesterov=settings.nesterov and settings.momentum > 0,
                weight_decay=settings.weight_decay,
                fused=True,
            )
        _allocate_state(optimizer)
        self.all.append(optimizer)

    def set_lr(self, multiplier: float) -> None:
        for rate, peak in zip(self.rates, self.peaks, strict=True):
            torch.mul(peak, multiplier, out=rate)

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
