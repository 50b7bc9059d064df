"""Settings that methods share, as changes to `Method`'s defaults (MoTiC's for CIFAR-100)."""

from typing import Any

Settings = dict[str, Any]

PRESETS = ("smoke", "quick", "fast", "paper", "best")
GENTLE = 0.002  # SSFE-Net's rate for ImageNet weights


def sizes(image: int, stored: int, test: int) -> Settings:
    return {"image_size": image, "stored_size": stored, "test_resize": test}


PHOTOS = {"backbone": "resnet18", "normalisation": "imagenet", "auto_augment": "none"}
RESIZED_CROP = {"crop": "resized", "crop_area": 0.08, "crop_ratio": 4 / 3}
CUB = PHOTOS | sizes(224, 320, 256) | {"pretrained": True, "test_squash": False}
LEAVES = {"backbone": "resnet20", "normalisation": "imagenet"} | sizes(48, 48, 48)

MOTIC: dict[str, Settings] = {
    "cifar100": {},
    "miniimagenet": PHOTOS | RESIZED_CROP | sizes(84, 128, 96) | {"auto_augment": "imagenet"},
    "cub200": CUB | {"crop": "resized", "epochs": 70, "batch_size": 64, "encoder_lr": 0.005},
}

STUDENT = PHOTOS | RESIZED_CROP | {"scale": 16, "epochs": 150, "batch_size": 32}
STUDENT |= {"schedule": "milestones", "milestones": (60, 90)}
CULTIVARS = STUDENT | sizes(448, 512, 512) | {"crop": "plain"}
SSFE: dict[str, Settings] = {
    "plantvillage": STUDENT | sizes(224, 256, 224),
    "cotton": CULTIVARS,
    "soy": CULTIVARS,
    "miniimagenet": STUDENT
    | sizes(84, 128, 92)
    | {"batch_size": 128, "schedule": "cosine", "warmup": 0},
    "cub200": STUDENT
    | CUB
    | {"epochs": 100, "lr": 0.002, "milestones": (20, 60, 80), "decay": 0.25},
    # Neither is in the paper: its recipe, on an encoder and a crop that suit small images.
    "cifar100": STUDENT
    | {"backbone": "resnet20", "normalisation": "cifar100", "crop": "pad", "batch_size": 128},
    "leaves": STUDENT | LEAVES | {"crop_area": 0.5},
}


def ssfe_recipe(dataset: str) -> Settings:
    """SSFE-Net's student recipe. A user's folder gets PlantVillage's."""
    return SSFE.get(dataset, SSFE["plantvillage"])


def motic_recipe(dataset: str) -> Settings:
    """MoTiC's recipe; on data that its paper does not use, SSFE-Net's."""
    return MOTIC[dataset] if dataset in MOTIC else ssfe_recipe(dataset)


def usual_recipe(dataset: str) -> Settings:
    """The recipe of a method with no paper of its own."""
    return motic_recipe(dataset) | ({"views": 3} if dataset in MOTIC else {})


def rival_recipe(dataset: str, own: Settings) -> Settings:
    """A comparison method's published CIFAR-100 settings, on a data set's own inputs.

    ImageNet weights keep the gentle rate of CUB's recipe, which a rate of 0.1 would wipe out.
    """
    gentle = {"encoder_lr": GENTLE} if dataset == "cub200" and own.get("lr", 0.1) > GENTLE else {}
    return ssfe_recipe(dataset) | {"lr": 0.1, "nesterov": False, "warmup": 0} | own | gentle


# Chosen on the validation protocol; docs/results.md has the comparisons.
SHORT = {
    "pretrained": False,
    "backbone": "resnet8",
    "optimizer": "muon",
    "muon_lr": 0.08,
    "lr": 0.1,
    "encoder_lr": None,
    "nesterov": True,
    "weight_decay": 5e-4,
    "schedule": "linear",
    "warmup": 0.05,
    "scale": 16,
    "batch_size": 64,
    "views": 1,
    "crop": "resized",
    "crop_area": 0.6,
    "crop_ratio": 1.2,
    "auto_augment": "none",
}
QUICK: dict[str, Settings] = {
    "cifar100": sizes(20, 32, 20) | {"epochs": 4, "train_images": 200},
    "miniimagenet": sizes(20, 32, 22) | {"epochs": 4, "train_images": 200},
    "leaves": sizes(32, 48, 32) | {"epochs": 15},
}
QUICK_PHOTOS = sizes(32, 48, 36) | {"epochs": 25, "train_images": 100}
SMOKE = sizes(16, 16, 16) | {"epochs": 2, "batch_size": 32, "train_images": 8, "test_images": 5}


def short_recipe(preset: str, dataset: str) -> Settings:
    return SHORT | (SMOKE if preset == "smoke" else QUICK.get(dataset, QUICK_PHOTOS))


def tuned_recipe(preset: str, published: Settings) -> Settings:
    """`fast` and `best`, as changes to a published recipe. Provisional: see docs/results.md."""
    share, rate = {"fast": (0.4, 0.03), "best": (2, 0.015)}[preset]
    changes = {"schedule": "linear", "warmup": 0.05, "epochs": round(share * published["epochs"])}
    if not published["pretrained"]:
        changes |= {"optimizer": "muon", "muon_lr": rate}
    return changes | {"head": "bayes", "mirror": True}


def adapted(settings: Settings, given: Settings) -> Settings:
    """Let a preset follow the user's `image_size`, `epochs` and `pretrained`."""
    wanted = settings | given
    zoom = wanted["image_size"] / settings["image_size"]
    pace = wanted["epochs"] / max(settings["epochs"], 1)
    follows: Settings = {
        "stored_size": round(zoom * settings["stored_size"]),
        "test_resize": round(zoom * settings["test_resize"]),
        "milestones": [max(1, round(pace * epoch)) for epoch in settings["milestones"]],
    }
    if wanted["pretrained"] and not settings["pretrained"]:
        # Muon, or a rate that suits random weights, would wipe out ImageNet's.
        follows |= {"backbone": "resnet18", "normalisation": "imagenet"}
        if settings["optimizer"] != "adam":
            follows |= {"optimizer": "sgd", "encoder_lr": GENTLE}
    return settings | follows
