"""Where any network's blocks are, and how their outputs read as maps. CAM and CKA rely on it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from fscil_lab.errors import FscilError

Layers = dict[str, nn.Module]


def _children(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """A list or a dict of modules is never called itself, so its members stand for it."""
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _children(child, f"{prefix}{name}.")
        else:
            yield prefix + name


def candidate_blocks(network: nn.Module, own: bool) -> Layers:
    """Those that it names as `block_names`; a known ResNet's or timm model's; or its children."""
    names = list(getattr(network, "block_names", ()))
    if not (names or own):
        inside = [name for name, _ in network.named_modules()]
        stages: Any = getattr(network, "feature_info", [])
        names = [name for name in inside if name.startswith("layer") and name.count(".") == 1]
        names = names or [stage["module"] for stage in stages if stage["module"]]
    try:
        return {name: network.get_submodule(name) for name in names or _children(network)}
    except AttributeError as error:
        raise FscilError(f"block_names must name submodules: {error}.") from None


def output_shapes(layers: Layers, run: Callable[[], object]) -> dict[str, tuple[int, ...]]:
    """In the order of a forward pass, of those layers that it calls once and that give a tensor."""
    outputs = defaultdict(list)
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, out, name=name: outputs[name].append(out))
            )
        run()
    return {
        name: tuple(out.shape)
        for name, (out, *again) in outputs.items()
        if isinstance(out, Tensor) and not again
    }


def is_map(shape: tuple[int, ...]) -> bool:
    """(N, C, h, w) with more than one place, or (N, tokens, C) with at least a 2×2 grid."""
    return math.prod(shape[2:]) > 1 if len(shape) == 4 else len(shape) == 3 and shape[1] >= 4


def map_layer(network: nn.Module, block: nn.Module) -> nn.Module:
    """The last block's own patch outputs never reach a class token, so they get no gradient."""
    is_transformer = hasattr(network, "num_prefix_tokens") and hasattr(network, "blocks")
    return getattr(block, "norm1", block) if is_transformer else block


def as_maps(network: nn.Module, output: Tensor) -> Tensor:
    """A block's output as (N, channels, h, w)."""
    if output.dim() == 3:
        side = math.isqrt(output.shape[1] - getattr(network, "num_prefix_tokens", 0))
        return output[:, -(side**2) :].mT.unflatten(2, (side, side))
    channels_last = "NHWC" in str(getattr(network, "output_fmt", ""))
    return output.permute(0, 3, 1, 2) if channels_last else output
