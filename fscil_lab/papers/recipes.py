"""How each recording in `data/` is made, most valuable first."""

from dataclasses import dataclass

from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.methods import (
    CEC,
    CLOSER,
    FACT,
    METHODS,
    PASS,
    SAVC,
    SPPR,
    SSFE,
    Baseline,
    LoRA,
    Method,
    MoTiC,
)
from fscil_lab.methods.presets import Settings
from fscil_lab.paths import PathLike


@dataclass(frozen=True)
class Recipe:
    method: Method
    preset: str
    weights: bool = False
    """Ship its encoder too. A run that only fills a table's row needs its result alone."""
    ablation: bool = False
    """It belongs to the table of an ablation alone."""
    base: int | None = None
    seeds: int = 1
    """Of a sweep."""


ABLATION = {
    "ce": MoTiC(ssc=False, moti=False, virtual=False),
    "ce_ssc": MoTiC(moti=False, virtual=False),
    "ce_ssc_moti": MoTiC(virtual=False),
    "ce_ssc_virtual": MoTiC(moti=False),
    "motic": MoTiC(),
}
OTHERS = ["finetune", "baseline", "pass", "icarl", "joint"]
OTHERS += ["cec", "sppr", "fact", "savc", "closer", "ncfscil"]
LAMBDAS = (0, 0.5, 1, 1.5, 2.5, 4)

# SSFE-Net's tables: its own networks and optimiser, for a fifth of its epochs, on as many pixels
# as five hours of a slow core allow.
SMALLER: Settings = {"image_size": 32, "stored_size": 64, "epochs": 30}
SHORTER: Settings = SMALLER | {"epochs": 20}  # for those that see each image in several rotations
STUDENT = SSFE(**SMALLER, teacher_epochs=10)
EVOLVED = CEC(**SMALLER, meta_epochs=4)
TEACHERS: dict[str, Settings] = {
    "no_teacher": {"teacher": "none"},
    "resnet50_no_kd": {"kd": False},
    "resnet34": {"teacher": "resnet34"},
    "resnet34_no_kd": {"teacher": "resnet34", "kd": False},
    "resnet50_one_shot": {"teacher_shots": 1},
    "resnet101": {"teacher": "resnet101"},
    "resnet101_no_kd": {"teacher": "resnet101", "kd": False},
    "true_kl": {"distillation": "kl"},
    "long_teacher": {"teacher": "resnet18", "teacher_epochs": 50},
}

# MoTiC's tables: its ResNet-20 under `fast`'s optimiser, with mirrored class means. The rate is
# that of the short validation runs, and leaving out AutoAugment is a guess for so few epochs. Those
# are set so that each method passes about as many images through the network as MoTiC's 14 do.
EQUAL_COST: Settings = {"backbone": "resnet20", "head": "ncm", "test_zoom": 1}
EQUAL_COST |= {"muon_lr": 0.07, "auto_augment": "none"}
OWN_HEAD: Settings = EQUAL_COST | {"head": "own"}
RIVALS = {
    "baseline": Baseline(**EQUAL_COST, epochs=37),
    "cec": CEC(**OWN_HEAD, epochs=28, meta_epochs=7),
    "fact": FACT(**OWN_HEAD, epochs=29),
    "savc": SAVC(**EQUAL_COST, epochs=11),
    "closer": CLOSER(**EQUAL_COST, epochs=19),
}
SHORT_MOTIC = MoTiC(**EQUAL_COST, epochs=14)

# DINOv2-small at 112 px, which costs a twelfth of ViT-B. With no epoch it is the frozen encoder.
TUNED = LoRA(epochs=2, train_images=50, test_images=30)

FROZEN = {"cifar100/vit-base": 75}
"""Pretrained encoders that are recorded as they are, with so many images of each base class."""

RECIPES: dict[str, Recipe] = {
    **{
        f"cifar100/{name}": Recipe(method, "paper", True, ablation=name not in ("ce", "motic"))
        for name, method in ABLATION.items()
    },
    **{f"leaves/{name}": Recipe(method, "quick", True) for name, method in ABLATION.items()},
    "leaves/ssfe": Recipe(SSFE(), "quick", True),
    "leaves/ssfe_no_teacher": Recipe(SSFE(teacher="none"), "quick", True),
    **{f"leaves/{name}": Recipe(METHODS[name](), "quick") for name in OTHERS},
    "leaves/lambda_moti": Recipe(MoTiC(), "quick", seeds=3),
    "cifar100/lambda_moti": Recipe(MoTiC(train_images=0, epochs=4), "quick"),
    "cifar100/fast": Recipe(MoTiC(), "fast", True),
    "plantvillage/motic": Recipe(MoTiC(), "fast", True),
    "plantvillage/ssfe": Recipe(SSFE(), "fast", True),
    "cifar100/dinov2_lora": Recipe(TUNED, "quick"),
    "cifar100/dinov2_frozen": Recipe(TUNED.replace(epochs=0), "quick"),
    "plantvillage/table3_baseline": Recipe(Baseline(**SMALLER), "paper"),
    "plantvillage/table3_cec": Recipe(EVOLVED, "paper"),
    "plantvillage/table3_ssfe": Recipe(STUDENT, "paper"),
    "plantvillage/table3_sppr": Recipe(SPPR(**SMALLER), "paper"),
    "plantvillage/table3_pass": Recipe(PASS(**SHORTER), "paper"),
    "plantvillage/table3_motic": Recipe(MoTiC(**SHORTER, form="paper"), "paper"),
    "plantvillage/table9_cec": Recipe(EVOLVED, "paper", base=20),
    "plantvillage/table9_ssfe": Recipe(STUDENT, "paper", base=20),
    **{
        f"plantvillage/table6_{name}": Recipe(STUDENT.replace(**changes), "paper", ablation=True)
        for name, changes in TEACHERS.items()
    },
    "cifar100/lambda_moti_resnet20": Recipe(SHORT_MOTIC, "fast"),
    "plantvillage/lambda_moti": Recipe(MoTiC(), "quick", seeds=3),
    "cifar100/table3_motic": Recipe(SHORT_MOTIC, "fast"),
    **{f"cifar100/table3_{name}": Recipe(method, "fast") for name, method in RIVALS.items()},
}


def open_benchmark(
    dataset: str, base: int | None, data: PathLike | None, lists: PathLike | None
) -> Benchmark:
    """Only PlantVillage has no split of its own, so `lists` are for it alone."""
    lists = lists if dataset == "plantvillage" else None
    return registry.benchmark(registry.NAMED + dataset, data=data, base=base, lists=lists)
