"""Networks by name."""

from typing import Any

from torch import nn

from fscil_lab.encoders.resnet20 import CifarResNet
from fscil_lab.errors import FscilError, check_choice

SMALL = {"resnet8": 1, "resnet20": 3}
STANDARD = {"resnet18": 512, "resnet34": 512, "resnet50": 2048, "resnet101": 2048}
BACKBONES = (*SMALL, *STANDARD)


class WeightsUnavailable(FscilError):
    pass


def backbone_width(name: str) -> int:
    return STANDARD.get(name, CifarResNet.width)


def build_backbone(name: str, pretrained: bool = False) -> tuple[nn.Module, int]:
    """A network that ends in global average pooling, and the width of its features."""
    check_choice("backbone", name, BACKBONES)
    if name in SMALL:
        if pretrained:
            raise FscilError(f"{name} has no ImageNet weights; {', '.join(STANDARD)} do.")
        return CifarResNet(SMALL[name]), CifarResNet.width

    from torchvision.models import get_model

    network = get_model(name)
    width, network.fc = network.fc.in_features, nn.Identity()
    if pretrained:
        # tv_in1k is torchvision's first set of weights, the one that both papers use.
        network.load_state_dict(pretrained_timm_model(f"{name}.tv_in1k").state_dict())
    return network, width


def _local_weights(name: str) -> dict[str, Any] | None:
    """Point timm at weights that it has already, or else check that the hub answers.

    Left to itself it would always ask the hub, and retry for a minute when offline.
    """
    import huggingface_hub as hub
    import timm

    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if repository:
        if isinstance(file := hub.try_to_load_from_cache(repository, "model.safetensors"), str):
            return {"file": file, "custom_load": False}
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=30)
    return None


def pretrained_timm_model(name: str) -> Any:
    import timm

    try:
        return timm.create_model(
            name, pretrained=True, num_classes=0, pretrained_cfg_overlay=_local_weights(name)
        )
    except Exception as error:  # the hub's clients raise many kinds, with no common base
        raise WeightsUnavailable(
            f"The pretrained weights of {name} are not on this machine, and could not be fetched "
            f"from huggingface.co ({type(error).__name__}). That needs a network, once."
        ) from None
