"""Any pretrained timm model as an encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from fscil_lab import storage
from fscil_lab.data.framing import Framing
from fscil_lab.encoders.backbones import pretrained_timm_model
from fscil_lab.encoders.encoder import Encoder, History
from fscil_lab.errors import FscilError

ALIASES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
    "vit-base": "vit_base_patch16_224.augreg_in21k",
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
}
DINOV2_SIZE = 224  # its weights are for 518 pixels, which takes seven times as long


def is_known(name: str) -> bool:
    """Only timm's own catalogue: a name from a model file must not fetch a stranger's weights."""
    if name in ALIASES:
        return True
    import timm

    return name in timm.list_pretrained() or timm.is_model_pretrained(name)


class Pretrained(Encoder):
    """`published` is a checksum of the weights as downloaded, which is the same on any machine."""

    def __init__(self, name: str) -> None:
        if not is_known(name):
            raise FscilError(f"timm has no pretrained model {name!r}. A newer timm may.")
        with torch.random.fork_rng(devices=[]):
            model = pretrained_timm_model(ALIASES.get(name, name))
        card = model.pretrained_cfg
        full_name = ".".join(filter(None, [card["architecture"], card.get("tag")]))
        published, size = storage.checksum(model.state_dict()), card["input_size"][-1]
        if "dinov2" in full_name:
            size = DINOV2_SIZE
            model.set_input_size(img_size=(size, size))
        squash = card.get("crop_mode") == "squash"
        framing = Framing(
            size, max(size, int(size / card["crop_pct"])), squash, card["interpolation"]
        )
        vars(self)["_model"] = model
        super().__init__(full_name, framing, (card["mean"], card["std"]))
        tag = card.get("tag", "its makers' data")
        self.history = History(name, pretraining="ImageNet" if tag == "tv_in1k" else tag)
        self.published = published
        self.eval()

    def _build(self, pretrained: bool) -> tuple[nn.Module, int]:
        model = vars(self).pop("_model")
        return model, getattr(model, "head_hidden_size", model.num_features)

    @property
    def _is_vit(self) -> bool:
        return hasattr(self.network, "num_prefix_tokens") and hasattr(self.network, "blocks")

    def blocks(self) -> dict[str, nn.Module]:
        """A transformer's blocks, a ResNet's, or else the stages that timm lists."""
        stages: Any = getattr(self.network, "feature_info", [])
        names = [stage["module"] for stage in stages if stage["module"]]
        return super().blocks() or {name: self.network.get_submodule(name) for name in names}

    def map_layers(self) -> dict[str, nn.Module]:
        # The last block's own patch outputs never reach the class token, so they get no gradient.
        blocks = self.blocks()
        return (
            {name: getattr(b, "norm1", b) for name, b in blocks.items()} if self._is_vit else blocks
        )

    def as_maps(self, output: Tensor) -> Tensor:
        network: Any = self.network
        if output.dim() == 3:
            patches = output[:, getattr(network, "num_prefix_tokens", 0) :]
            return patches.mT.unflatten(2, (round(patches.shape[1] ** 0.5), -1))
        return (
            output.permute(0, 3, 1, 2)
            if "NHWC" in str(getattr(network, "output_fmt", ""))
            else output
        )

    def metadata(self) -> dict[str, str]:
        raise FscilError(f"A pretrained model needs no file: open it by its name, {self.backbone}.")
