"""Presets as data: the rows of a method's table, and the order in which settings apply.

Defaults come first, then the preset, then what was passed. Every preset starts from `paper`. A
class's table applies after its parents', and a default that a class changes outranks their tables.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fscil_lab.config import Config
from fscil_lab.errors import check_choice

Settings = dict[str, Any]

PRESETS = ("smoke", "quick", "fast", "paper", "best")
DATASETS = (
    "cifar100",
    "miniimagenet",
    "cub200",
    "plantvillage",
    "cotton",
    "soy",
    "leaves",
    "folder",
)
FINE_TUNING_LR = 0.002  # SSFE-Net's rate for ImageNet weights


class Preset:
    """One row of a method's `presets` table. Later rows override earlier ones.

    Args:
        names: the presets that it applies to, such as "paper" or "smoke quick".
        on: the data sets that it applies to, such as "cotton soy"; by default all. A folder of
            your own is "folder".
        **settings: the values that it sets.

    Example:
        >>> import fscil_lab as fl
        >>> class Gentle(fl.MoTiC):
        ...     presets = [fl.Preset("quick", on="leaves", lambda_moti=0.5)]
        >>> Gentle().resolve("quick", "leaves").lambda_moti
        0.5
    """

    def __init__(self, names: str, /, on: str = " ".join(DATASETS), **settings: Any) -> None:
        self.names, self.datasets, self.settings = names.split(), on.split(), settings
        for name in self.names:
            check_choice("preset", name, PRESETS)
        for dataset in self.datasets:
            check_choice("data set", dataset, DATASETS)

    def __repr__(self) -> str:
        where = "" if len(self.datasets) == len(DATASETS) else f" on {' '.join(self.datasets)}"
        return f"Preset({' '.join(self.names)}{where}: {self.settings})"


@dataclass(frozen=True)
class Choice:
    """A setting's value, and where it came from."""

    value: Any
    source: str
    wanted: bool = False
    """Passed in, or a subclass's own default."""


def sizes(image: int, stored: int, test: int) -> Settings:
    return {"image_size": image, "stored_size": stored, "test_resize": test}


def choose(method: Config, preset: str, dataset: str) -> dict[str, Choice]:
    """Every setting of a method under a preset."""
    check_choice("preset", preset, PRESETS)
    kind = type(method)
    # Until a subclass's defaults are laid over them, each setting has its first one.
    chosen = {
        name: Choice(_default(owner, name), "default")
        for owner in kind.__mro__
        for name in _declared(owner)
    }
    wishes = {
        name: (owner, Choice(_default(owner, name), f"default of {owner.__name__}", True))
        for owner in reversed(kind.__mro__)
        for name in _declared(owner)
        if any(name in _declared(parent) for parent in owner.__mro__[1:])
    }
    for name, owner, row in _rows(kind, preset, dataset if dataset in DATASETS else "folder"):
        for key, value in row.settings.items():
            check_choice(f"setting in the presets of {owner.__name__}", key, sorted(chosen))
            chosen[key] = Choice(value, f"preset {name} of {owner.__name__}")
            if key in wishes and issubclass(owner, wishes[key][0]):
                del wishes[key]
    wanted = {name: choice for name, (_, choice) in wishes.items()}
    wanted |= {name: Choice(value, "passed", True) for name, value in method.given().items()}
    chosen |= _following(chosen, wanted) | wanted
    return {name: chosen[name] for name in kind.model_fields}


def _declared(owner: type) -> list[str]:
    fields = owner.model_fields if issubclass(owner, Config) else {}
    return [name for name in inspect.get_annotations(owner) if name in fields]


def _default(owner: Any, name: str) -> Any:
    return owner.model_fields[name].get_default(call_default_factory=True)


def _rows(kind: type, preset: str, dataset: str) -> Iterator[tuple[str, type, Preset]]:
    for name in dict.fromkeys(["paper", preset]):
        for owner in reversed(kind.__mro__):
            for row in vars(owner).get("presets", ()):
                if name in row.names and dataset in row.datasets:
                    yield name, owner, row


def _following(preset: dict[str, Choice], wanted: dict[str, Choice]) -> dict[str, Choice]:
    """The preset's settings that only make sense in step with one that the user has changed."""
    old = {name: choice.value for name, choice in preset.items()}
    new = old | {name: choice.value for name, choice in wanted.items()}
    zoom, pace = new["image_size"] / old["image_size"], new["epochs"] / max(old["epochs"], 1)
    follows: dict[str, Settings] = {
        "image_size": {key: round(zoom * old[key]) for key in ("stored_size", "test_resize")},
        "epochs": {"milestones": tuple(max(1, round(pace * epoch)) for epoch in old["milestones"])},
        # Without a schedule, the network may be one that takes a single size.
        "size_schedule": {} if new["size_schedule"] else {"test_zoom": 1.0},
        "pretrained": {},
    }
    if new["pretrained"]:
        # Muon, or a rate that suits random weights, would wipe out pretrained ones.
        follows["pretrained"] = {"backbone": "resnet18", "normalisation": "imagenet"}
        if old["optimizer"] not in ("adam", "adamw"):
            follows["pretrained"] |= {"optimizer": "sgd", "encoder_lr": FINE_TUNING_LR}
    return {
        key: Choice(value, f"follows {leader}")
        for leader, settings in follows.items()
        for key, value in settings.items()
        if new[leader] != old[leader] and value != old[key]
    }
