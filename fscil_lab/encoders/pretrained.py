"""Any pretrained timm model as an encoder."""

from collections.abc import Sequence
from typing import Any

from fscil_lab import storage
from fscil_lab.devices import borrowed_generator
from fscil_lab.encoders import backbones
from fscil_lab.encoders.encoder import Encoder, History
from fscil_lab.encoders.tokens import has_tokens
from fscil_lab.errors import FscilError
from fscil_lab.images.transform import TestTransform

ALIASES = backbones.ALIASES | {"resnet18": "resnet18.tv_in1k", "resnet50": "resnet50.tv_in1k"}
DINOV2_SIZE = 224  # its weights are for 518 pixels, which takes seven times as long


def is_known(name: str) -> bool:
    return name in ALIASES or backbones.has_timm_weights(name)


class Pretrained(Encoder):
    """`published` is a checksum of the weights as downloaded, which is the same on any machine.

    It sees the `whole` photo, squashed; or else as timm crops it, without the ends of a wide one.
    A ViT's feature joins the tokens of `token_blocks`; other networks have none.
    """

    def __init__(self, name: str, whole: bool = True, token_blocks: Sequence[int] = (-1,)) -> None:
        with borrowed_generator():
            model = backbones.pretrained_timm_model(ALIASES.get(name, name))
        card = model.pretrained_cfg
        full_name = ".".join(filter(None, [card["architecture"], card.get("tag")]))
        published, size = storage.checksum(model.state_dict()), card["input_size"][-1]
        if "dinov2" in full_name:
            size = DINOV2_SIZE
            model.set_input_size(img_size=(size, size))
        squash = whole or card.get("crop_mode") == "squash"
        resize = size if whole else max(size, int(size / card["crop_pct"]))
        transform = TestTransform(size, resize, squash, card["interpolation"])
        super().__init__(model, full_name, transform, (card["mean"], card["std"]))
        self.history = History(name, backbones.pretraining_of(model))
        self.published, self.whole = published, whole
        self.token_blocks = tuple(token_blocks) if has_tokens(model) else ()
        joined = 2 * len(self.token_blocks) * model.num_features  # known without a forward pass
        self.width = joined or getattr(model, "head_hidden_size", model.num_features)
        self.eval()

    def save(self, path: Any) -> None:
        raise FscilError(f"A pretrained model needs no file: open it by its name, {self.backbone}.")
