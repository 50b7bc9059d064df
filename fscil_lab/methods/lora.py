"""LoRA (Hu et al., arXiv 2106.09685) on a pretrained transformer, for the base session."""

from typing import Any, ClassVar

from fscil_lab.config import Share, Size
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.low_rank import add_updates, last_linear_layers
from fscil_lab.methods.method import Method
from fscil_lab.methods.motic import MoTiC
from fscil_lab.methods.presets import PRESETS, Preset, Settings, sizes
from fscil_lab.methods.ssfe import SSFE
from fscil_lab.training.network import Network

ALL = " ".join(PRESETS)
ADAMW: Settings = {"optimizer": "adamw", "schedule": "linear", "warmup": 0.1, "weight_decay": 0}
MILD: Settings = {"crop": "resized", "crop_area": 0.7, "crop_ratio": 1.2, "auto_augment": "none"}


class LoRA(Method):
    """Low-rank tuning of a pretrained transformer on the base classes (arXiv 2106.09685).

    The network is frozen, and each linear layer learns an update BA of low rank. A run stores only
    those. It also mixes into another method, whose losses it then trains by: `class Mine(fl.LoRA,
    MyMethod)`.

    Example:
        >>> import fscil_lab as fl
        >>> list(fl.train("leaves", fl.LoRA(rank=4), "smoke", progress=False).curves)
        ['ce']
    """

    name = "lora"
    title = "LoRA"
    presets = (
        Preset(ALL, backbone="vit-base", pretrained=True, patch_mean=True, **sizes(224, 256, 224)),
        Preset(ALL, **ADAMW, **MILD, lr=1e-2, encoder_lr=1e-3, batch_size=32, logit_scale=16),
        Preset(ALL, size_schedule=(), views=1, drop_last=True),
        Preset(ALL, head="lda", mirror=False, test_zoom=1),
        Preset("paper best", epochs=3),
        Preset("fast", epochs=1, train_images=100),
        Preset("quick", backbone="dinov2-small", **sizes(112, 128, 112), epochs=1, train_images=20),
        Preset(ALL, on="cifar100", stored_size=32),
        Preset("smoke", backbone="test_vit", pretrained=False, **sizes(32, 32, 32)),
    )

    rank: Size = 8
    """Of each update."""
    tuned_share: Share = 1.0
    """The share of the linear layers that get one, counted from the last. No gradient need pass
    through the others."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        layers = last_linear_layers(encoder.network, self.tuned_share)
        add_updates(encoder.network, dict.fromkeys(layers, self.rank))
        return super().build(encoder, classes)


class LoRAMoTiC(LoRA, MoTiC):
    """LoRA under MoTiC's losses, which its paper did not try."""

    name = "lora-motic"
    title = "LoRA with MoTiC's losses"
    published_on: ClassVar[Any] = ()
    presets: ClassVar[Any] = (
        Preset(ALL, form="paper", virtual=False, lambda_moti=1.0),
        Preset(ALL, temperature=0.07, queue_size=1024, key_momentum=0.99),
    )

    @property
    def label(self) -> str:
        return self.title


class LoRASSFE(LoRA, SSFE):
    """LoRA with SSFE-Net's teacher and losses, which its paper did not try."""

    name = "lora-ssfe"
    title = "LoRA with SSFE-Net's losses"
    published_on: ClassVar[Any] = ()
    presets: ClassVar[Any] = (Preset(ALL, distillation="kl"),)
