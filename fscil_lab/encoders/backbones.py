"""Networks by name or by class: the built-in ResNets, timm's catalogue, and the user's own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from fscil_lab.encoders.convolution import Conv3x3, adopt_convolutions
from fscil_lab.encoders.resnets import CifarResNet, ResNet9, ResNet12, initialise
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.plugins import from_file, names_a_file

Backbone = str | Callable[[], nn.Module]
"""A built-in's or a timm model's name, `file.py:Class`, or a class that takes no argument."""

ALIASES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
    "vit-base": "vit_base_patch16_224.augreg_in21k",
}


class WeightsUnavailable(FscilError):
    pass


def _standard_resnet(name: str) -> nn.Module:
    from torchvision.models import get_model

    network = get_model(name)
    network.fc = nn.Identity()
    adopt_convolutions(network)
    return network


def _resnet18_cifar() -> nn.Module:
    """With a 3×3 stem and no pooling, so that a 32-pixel image ends as a 4×4 map and not 1×1."""
    network = _standard_resnet("resnet18")
    network.conv1, network.maxpool = Conv3x3(3, 64), nn.Identity()
    initialise(network.conv1)
    return network


WITH_IMAGENET_WEIGHTS = ("resnet18", "resnet34", "resnet50", "resnet101")
BUILT_IN: dict[str, Callable[[], nn.Module]] = {
    "resnet9": ResNet9,
    "resnet8": partial(CifarResNet, 1),
    "resnet12": ResNet12,
    "resnet20": partial(CifarResNet, 3),
    "resnet18_cifar": _resnet18_cifar,
    **{name: partial(_standard_resnet, name) for name in WITH_IMAGENET_WEIGHTS},
}


def as_backbone(given: Any) -> Backbone:
    """A name that is known, or what makes the user's network."""
    if names_a_file(given):
        return from_file("network", given, _makes_network)
    if isinstance(given, nn.Module):
        raise FscilError(
            f"Give the class {type(given).__name__}, not an instance: every run builds its own "
            "from its seed. To use a trained module as it is, wrap it with fscil_lab.Encoder.of."
        )
    if not isinstance(given, str):
        if not _makes_network(given):
            raise FscilError(f"{given!r} is not a network: give a name or an nn.Module class.")
    elif given not in BUILT_IN and given not in ALIASES:
        import timm

        if not timm.is_model(given):
            others = "a timm model's name, an nn.Module class or file.py:Class"
            check_choice("backbone", given, [*BUILT_IN, *ALIASES], also=others)
    return given


def _makes_network(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, nn.Module)
    return inspect.isfunction(value) or isinstance(value, partial)


def backbone_name(backbone: Backbone) -> str:
    if isinstance(backbone, partial):
        return backbone_name(backbone.func)
    return backbone if isinstance(backbone, str) else backbone.__name__


def stored_backbone(backbone: Backbone) -> str | dict[str, Any]:
    """No file holds code, or a path to run: the user's network is only named."""
    return (
        backbone if isinstance(backbone, str) else {"label": backbone_name(backbone), "own": True}
    )


def build_backbone(backbone: Backbone, image_size: int, pretrained: bool = False) -> nn.Module:
    """A network from normalised images (N, 3, H, W) to features (N, d)."""
    if isinstance(backbone, str) and backbone not in BUILT_IN:
        return _timm_backbone(ALIASES.get(backbone, backbone), image_size, pretrained)
    if pretrained and backbone not in WITH_IMAGENET_WEIGHTS:
        raise FscilError(
            f"{backbone_name(backbone)} has no pretrained weights to fetch. "
            f"{', '.join(WITH_IMAGENET_WEIGHTS)} and timm's models do."
        )
    make = BUILT_IN[backbone] if isinstance(backbone, str) else backbone
    try:
        inspect.signature(make).bind()
    except TypeError as error:
        raise FscilError(
            f"A network must take no argument, and {backbone_name(backbone)} is {error}. Give its "
            "arguments defaults, or wrap it in functools.partial."
        ) from None
    network = make()
    if not isinstance(network, nn.Module):
        raise FscilError(f"{backbone_name(backbone)} must return an nn.Module, not {network!r}.")
    if pretrained:
        # tv_in1k is torchvision's first set of weights, the one that both papers use.
        network.load_state_dict(pretrained_timm_model(f"{backbone}.tv_in1k").state_dict())
    return network


def _timm_backbone(name: str, image_size: int, pretrained: bool) -> nn.Module:
    import timm

    try:
        card = timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # a tag that the architecture does not have
        raise FscilError(str(error)) from None
    size: dict[str, Any] = {"img_size": image_size} if card and card.fixed_input_size else {}
    if pretrained:
        return pretrained_timm_model(name, **size)
    return timm.create_model(name, num_classes=0, **size)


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
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=30)
        except Exception as error:  # the hub's clients raise many kinds, with no common base
            raise OSError(type(error).__name__) from None
    return None


def has_timm_weights(name: str) -> bool:
    """Only timm's own catalogue: a name from a model file must not fetch a stranger's weights."""
    import timm

    return name in timm.list_pretrained() or timm.is_model_pretrained(name)


def pretrained_timm_model(name: str, **options: Any) -> Any:
    import timm

    if not has_timm_weights(name):
        raise FscilError(f"timm has no pretrained model {name!r}. A newer timm may.")
    try:
        options["pretrained_cfg_overlay"] = _local_weights(name)
        return timm.create_model(name, pretrained=True, num_classes=0, **options)
    except OSError as error:
        raise WeightsUnavailable(
            f"The pretrained weights of {name} are not on this machine, and could not be fetched "
            f"from huggingface.co ({error}). That needs a network, once."
        ) from None


def pretraining_of(network: nn.Module) -> str:
    """What a backbone that was built with `pretrained` has seen, by timm's tag for its weights."""
    tag = getattr(network, "pretrained_cfg", {"tag": "tv_in1k"}).get("tag", "its makers' data")
    return "ImageNet" if tag == "tv_in1k" else tag
