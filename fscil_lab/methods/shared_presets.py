"""The rows that methods share, as changes to `Method`'s defaults (MoTiC's for CIFAR-100)."""

from typing import Any

from fscil_lab.heads import Bayes
from fscil_lab.methods.presets import Preset, Settings, sizes

MOTIC_DATA = "cifar100 miniimagenet cub200"
OTHER_DATA = "plantvillage cotton soy leaves folder"

# Crops are cut from a cached square, which is large enough to keep a small crop's detail.
PHOTOS: Settings = {"backbone": "resnet18", "normalisation": "imagenet", "auto_augment": "none"}
INPUTS = [
    Preset("paper", on="miniimagenet", **PHOTOS, **sizes(84, 256, 96)),
    Preset("paper", on="cub200", **PHOTOS, **sizes(224, 512, 256)),
    Preset("paper", on="cub200", pretrained=True, test_squash=False),
    Preset("paper", on="plantvillage folder", **PHOTOS, **sizes(224, 256, 224)),
    Preset("paper", on="cotton soy", **PHOTOS, **sizes(448, 512, 512)),
    Preset(
        "paper", on="leaves", normalisation="imagenet", auto_augment="none", **sizes(48, 48, 48)
    ),
]

RESIZED_CROP: Settings = {"crop": "resized", "crop_area": 0.08, "crop_ratio": 4 / 3}


def steps_at(*milestones: int, decay: float = 0.1) -> Settings:
    return {"schedule": "milestones", "milestones": milestones, "decay": decay}


# What SSFE-Net's code shares with CEC's, and so with most of the field's.
USUAL: Settings = {"logit_scale": 16, "auto_augment": "none", "views": 1, "drop_last": False}
USUAL |= RESIZED_CROP

PAPER = [
    *INPUTS,
    # On MoTiC's data, its recipe.
    Preset("paper", on=MOTIC_DATA, views=3),
    Preset("paper", on="miniimagenet", **RESIZED_CROP, auto_augment="imagenet"),
    Preset("paper", on="cub200", crop="resized", epochs=70, batch_size=64, encoder_lr=0.005),
    # Elsewhere, the recipe of SSFE-Net's student.
    Preset("paper", on=OTHER_DATA, **USUAL, **steps_at(60, 90), epochs=150, batch_size=32),
    Preset("paper", on="cotton soy", crop="plain"),
    Preset("paper", on="leaves", crop_area=0.5),
]


def usual_recipe(**optimisation: Any) -> list[Preset]:
    """The field's usual inputs in place of MoTiC's, and a method's CIFAR-100 optimisation.

    That is also what it gets on data for which its authors publish nothing.
    """
    return [
        Preset("paper", on=MOTIC_DATA, **USUAL, encoder_lr=None),
        Preset("paper", on="cifar100", crop="pad"),
        Preset("paper", on="miniimagenet", test_resize=92),
        Preset("paper", warmup=0, **optimisation),
    ]


# From here on, chosen on the validation protocol; docs/results.md has the comparisons.
MUON: Settings = {"optimizer": "muon", "schedule": "linear", "warmup": 0.05, "lr": 0.1}
MUON |= {"encoder_lr": None, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}
MUON |= {"pretrained": False, "drop_last": True, "views": 1}

SHORT = [
    Preset("smoke quick", **MUON, backbone="resnet8", muon_lr=0.08, logit_scale=16, batch_size=64),
    Preset("smoke quick", crop="resized", crop_area=0.6, crop_ratio=1.2, auto_augment="none"),
    Preset("quick", **sizes(32, 48, 36), epochs=25, train_images=100),
    Preset("quick", on="cifar100", **sizes(20, 32, 20), epochs=4, train_images=200),
    Preset("quick", on="miniimagenet", **sizes(20, 32, 22), epochs=4, train_images=200),
    Preset("quick", on="leaves", **sizes(32, 48, 32), epochs=15, train_images=0),
    Preset("smoke", **sizes(16, 16, 16), epochs=2, batch_size=32, train_images=8, test_images=5),
]

LIKE_PLANTVILLAGE = "plantvillage leaves folder"
TUNED_DATA = f"cifar100 {LIKE_PLANTVILLAGE}"
TUNED = [
    Preset("fast best", schedule="linear", warmup=0.05, views=1, head="bayes", mirror=True),
    Preset("fast best", on="miniimagenet cotton soy", **MUON, muon_lr=0.03),
    Preset("fast", on="miniimagenet", epochs=80),
    Preset("fast", on="cotton soy", epochs=60),
    Preset("fast best", on="cub200", optimizer="sgd", momentum=0.9, lr=0.1, encoder_lr=0.005),
    Preset("fast", on="cub200", epochs=28),
    Preset("fast best", on=TUNED_DATA, **MUON, backbone="resnet9", logit_scale=24),
    Preset("fast best", on=TUNED_DATA, size_schedule=(0.5, 0.75, 0.75, 1)),
    Preset("fast best", on=TUNED_DATA, head=Bayes(favour_new=10, prior_floor=1.5)),
    Preset("fast best", on="cifar100", **sizes(32, 32, 32), epochs=56, batch_size=128),
    Preset("fast best", on="cifar100", crop="pad_or_resized", crop_area=0.5, crop_ratio=1),
    Preset("fast best", on="cifar100", auto_augment="cifar10", auto_augment_probability=0.5),
    Preset("fast best", on="cifar100", test_zoom=1.375),
    Preset("fast", on="cifar100", muon_lr=0.035),
    Preset("best", on="cifar100", backbone="resnet12", epochs=200, muon_lr=0.015),
    Preset("fast best", on=LIKE_PLANTVILLAGE, logit_scale=16, batch_size=64, auto_augment="none"),
    Preset("fast best", on=LIKE_PLANTVILLAGE, crop="resized", crop_area=0.35, crop_ratio=1.2),
    Preset("fast best", on="plantvillage folder", **sizes(64, 96, 64)),
    Preset("fast best", on="plantvillage", head=Bayes(favour_new=32, prior_floor=1.5)),
    Preset("fast", on=LIKE_PLANTVILLAGE, epochs=22, muon_lr=0.06),
    Preset("best", on=LIKE_PLANTVILLAGE, epochs=100, muon_lr=0.03),
]

PRESETS = [*PAPER, *SHORT, *TUNED]
