"""A vision transformer's feature, from more than its last class token."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def has_tokens(network: nn.Module) -> bool:
    """Whether it is a plain timm ViT, with a class token."""
    from timm.models import VisionTransformer

    return isinstance(network, VisionTransformer) and network.has_class_token


def joined_tokens(network: Any, images: Tensor, blocks: tuple[int, ...]) -> Tensor:
    """(N, 2·len(blocks)·width): each block's class token and mean patch, each of unit length."""
    outputs = network.forward_intermediates(
        images,
        list(blocks),
        return_prefix_tokens=True,
        norm=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    parts = [part for patches, prefix in outputs for part in (prefix[:, 0], patches.mean(1))]
    return torch.cat([F.normalize(part.float(), dim=1) for part in parts], 1)
