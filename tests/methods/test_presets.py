"""Each method's `paper` preset against the values in its authors' commands and code."""

import pytest
import torch

import fscil_lab as fl
from fscil_lab.methods import METHODS
from fscil_lab.methods.building import build_encoder

SGD = {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}
USUAL = SGD | {"logit_scale": 16, "views": 1, "encoder_lr": None, "drop_last": False}
CIFAR = {"backbone": "resnet20", "image_size": 32, "crop": "pad", "pretrained": False}
RESIZED = {"backbone": "resnet18", "crop": "resized", "crop_area": 0.08, "crop_ratio": 4 / 3}
MINI = RESIZED | {"image_size": 84, "test_resize": 92, "pretrained": False}
CUB = RESIZED | {"image_size": 224, "test_resize": 256, "test_squash": False, "pretrained": True}
COSINE = {"schedule": "cosine", "warmup": 0}
PLAIN = {"auto_augment": "none"}


def run(epochs, batch_size, lr, *milestones, decay=0.1):
    steps = {"schedule": "milestones", "milestones": milestones, "decay": decay}
    return {"epochs": epochs, "batch_size": batch_size, "lr": lr} | (
        steps if milestones else COSINE
    )


CEC = USUAL | PLAIN | {"meta_epochs": 100, "meta_episodes": 50, "meta_ways": 15, "meta_lr": 2e-4}
FACT = USUAL | {"auto_augment_probability": 1, "eta": 0.1}
LARGE_FACT = FACT | {"auto_augment": "imagenet", "cutout": 0, "lambda_virtual": 0.01}
SAVC = USUAL | PLAIN | {"classifier_view": "separate", "queue_size": 8192, "temperature": 0.07}
LARGE_SAVC = SAVC | {"projection_width": 128, "key_momentum": 0.999, "global_area": 0.2}
LARGE_SAVC |= {"local_area": (0.05, 0.14)}
CLOSER = SGD | {"views": 3, "logit_scale": 32, "temperature": 1 / 32, "encoder_lr": None}
SPPR = USUAL | {"momentum": 0, "nesterov": False, "backbone": "resnet18", "image_size": 224}
SPPR |= {"refinement": "released", "tasks": 3, "dropout": 0.5}
SSFE = USUAL | PLAIN | {"alpha": 0.9, "beta": 0.8, "gamma": 0.2, "teacher": "resnet50"}

PUBLISHED = {
    ("cec", "cifar100"): [CIFAR, CEC, run(100, 128, 0.1, 60, 70), {"meta_encoder_lr": 0.002}],
    ("cec", "miniimagenet"): [MINI, CEC, run(100, 128, 0.1, 40, 70), {"meta_encoder_lr": 2e-4}],
    ("cec", "cub200"): [
        *(CUB, CEC, run(100, 128, 0.1, 30, 40, 60, 80)),
        {"meta_encoder_lr": 2e-4, "meta_queries": 10},
    ],
    ("fact", "cifar100"): [
        *(CIFAR, FACT, run(600, 256, 0.1)),
        {"auto_augment": "cifar10", "cutout": 16 / 32, "lambda_virtual": 0.001, "mix_alpha": 0.5},
    ],
    ("fact", "miniimagenet"): [MINI, LARGE_FACT, run(1000, 128, 0.1), {"virtual_from": 150 / 1000}],
    ("fact", "cub200"): [
        *(CUB, LARGE_FACT, run(400, 256, 0.005, 50, 100, 150, 200, 250, 300, decay=0.25)),
        {"mix_alpha": 2, "virtual_classes": 100, "voters": 40},
    ],
    ("savc", "cifar100"): [
        *(CIFAR, SAVC, run(600, 128, 0.1)),
        {"projection_width": 32, "key_momentum": 0.995, "global_area": 0.9, "rotations": 2},
    ],
    ("savc", "miniimagenet"): [
        *(MINI, LARGE_SAVC, run(120, 128, 0.1, 40, 70, 100)),
        {"rotations": 4, "permute_colours": True, "local_size": 50 / 84},
    ],
    ("savc", "cub200"): [
        *(CUB, LARGE_SAVC, run(120, 128, 0.002, 60, 80, 100)),
        {"rotations": 2, "local_size": 96 / 224},
    ],
    ("closer", "cifar100"): [CLOSER, run(200, 128, 0.1, 160, 180), {"lambda_inter": 1}],
    ("closer", "miniimagenet"): [CLOSER, run(200, 128, 0.1, 160, 180), {"lambda_inter": 0.5}],
    ("closer", "cub200"): [
        *(CLOSER, run(50, 256, 0.005, 40, 45)),
        {"lambda_inter": 1.5, "lambda_ssc": 0.01},
    ],
    ("sppr", "cifar100"): [SPPR, run(56, 128, 0.1)],
    ("sppr", "miniimagenet"): [SPPR, run(68, 128, 0.1)],
    ("sppr", "cub200"): [SPPR, run(70, 128, 0.1), {"pretrained": True}],
    ("pass", "cifar100"): [
        run(101, 64, 1e-3, 45, 90),
        {"optimizer": "adam", "weight_decay": 2e-4, "backbone": "resnet18_cifar", "crop": "pad"},
    ],
    ("ssfe", "cub200"): [CUB, SSFE, run(100, 32, 0.002, 20, 60, 80, decay=0.25)],
    ("ssfe", "miniimagenet"): [MINI, SSFE, run(150, 128, 0.1)],
    ("ssfe", "plantvillage"): [RESIZED, SSFE, run(150, 32, 0.1, 60, 90), {"image_size": 224}],
}


@pytest.mark.parametrize(("name", "dataset"), PUBLISHED)
def test_paper_preset_is_the_published_recipe(name, dataset):
    method = METHODS[name]().resolve("paper", dataset)
    for expected in PUBLISHED[name, dataset]:
        assert {key: getattr(method, key) for key in expected} == expected
    assert method.describe_preset("paper", dataset) == "paper preset"


def test_says_where_no_recipe_is_published():
    for method, dataset in ((fl.PASS(), "cub200"), (fl.MoTiC(), "soy"), (fl.SSFE(), "cifar100")):
        assert "publish no recipe" in method.describe_preset("paper", dataset)


@pytest.mark.parametrize("dataset", ["cotton", "soy"])
def test_episodes_on_five_images_a_class_are_5_way_3_shot(dataset):
    cec, sppr, ssfe = (
        METHODS[name]().resolve("paper", dataset) for name in ("cec", "sppr", "ssfe")
    )
    assert (cec.meta_ways, cec.meta_shots, cec.meta_queries) == (5, 3, 2)
    assert (sppr.task_ways, sppr.task_shots) == (ssfe.teacher_ways, ssfe.teacher_shots) == (5, 3)


@pytest.mark.parametrize(("method", "size"), [(fl.PASS(), 4), (fl.SPPR(), 7)], ids=repr)
def test_last_map_on_cifar(method, size):
    encoder, maps = build_encoder(method.resolve("paper", "cifar100")), []
    encoder.network.layer4.register_forward_hook(lambda _, __, out: maps.append(out))
    encoder(torch.zeros(2, 3, *[encoder.transform.size] * 2))
    assert maps[0].shape == (2, 512, size, size)


@pytest.mark.parametrize(("dataset", "area"), [("cub200", 0.25), ("miniimagenet", 0.11)])
def test_cached_squares_keep_a_small_crops_detail(dataset, area):
    method = fl.MoTiC().resolve("paper", dataset)
    assert method.stored_size * area**0.5 >= method.image_size
