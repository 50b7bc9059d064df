"""What a method's hooks hand to one another."""

from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from fscil_lab.encoders import Encoder

Part = TypeVar("Part", bound=nn.Module)


class Network(nn.Module):
    """Everything that training changes: the encoder, and whatever parts a method adds.

    `Method.build` returns one. A run stores every part that is not marked `training_only`.

    Args:
        encoder: f, as `build` was given it.
        **parts: further modules, such as `classifier=...`. Each becomes an attribute.
    """

    def __init__(self, encoder: Encoder, **parts: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        for name, part in parts.items():
            self.add_module(name, part)

    def __getattr__(self, name: str) -> Any:  # the parts differ by method, so they have no type
        return super().__getattr__(name)

    def stored_state(self) -> dict[str, Tensor]:
        """What a run keeps beside the encoder."""
        skipped = {name for name, part in self.named_children() if hasattr(part, "training_only")}
        state = self.state_dict().items()
        return {name: t for name, t in state if name.partition(".")[0] not in {"encoder", *skipped}}


def training_only(part: Part) -> Part:
    """Mark a part of a `Network`, such as a key encoder, that a finished run need not store."""
    vars(part)["training_only"] = True
    return part


@dataclass
class Batch:
    """What `Method.encode` hands to `losses`. A method with more to hand over extends it.

    Attributes:
        features: (V, N, d), the encoder's output for V views of N images.
        labels: (N,)
        epoch: a scalar tensor that counts from 0.
        network: what `build` returned.
    """

    features: Tensor
    labels: Tensor
    epoch: Tensor
    network: Network
