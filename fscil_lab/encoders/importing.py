"""Weights that other code saved: finding the encoder's among them, and saying why none fit."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fscil_lab.devices import borrowed_generator
from fscil_lab.encoders.backbones import Backbone, backbone_name, build_backbone
from fscil_lab.encoders.encoder import NORMALISATIONS, NOT_STATED, Encoder, History
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.transform import TestTransform

Weights = dict[str, Tensor]

# Words in the name of a second encoder that only served training.
FOLLOWER = re.compile(r"(^|[._])(k|key|m|momentum|ema|teacher|target|old)([._]|$)")
CLASSIFIERS = ("fc", "head", "classifier", "linear")


def read_checkpoint(path: Path) -> Weights:
    """Every tensor in a PyTorch checkpoint, under the names that lead to it."""
    try:
        # A Namespace holds a script's options, and runs nothing.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise FscilError(
                f"{path} holds a pickled {found[1]} beside its weights, and loading that could run "
                "code. Save the weights alone: torch.save(model.state_dict(), path)."
            ) from None
        raise FscilError(f"{path} is damaged, or is not a PyTorch checkpoint.") from None
    return _flattened(content)


def _flattened(content: Any, prefix: str = "") -> Weights:
    if isinstance(content, Tensor):
        return {prefix.removesuffix("."): content}
    inside = content.items() if isinstance(content, Mapping) else ()
    return {k: t for key, value in inside for k, t in _flattened(value, f"{prefix}{key}.").items()}


def encoder_weights(path: Path, stored: Weights, network: nn.Module, prefix: str | None) -> Weights:
    """Those behind the prefix at which most of the network's names appear, less its neighbours."""
    wanted = network.state_dict()
    found = Counter(
        name[:start]
        for name in stored
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in wanted
    )
    best = [start for start, count in found.items() if count == max(found.values())]
    if prefix is not None:
        best = [start for start in found if f".{start}".endswith(f".{prefix.strip('.')}.")]
        if not best:
            raise FscilError(f"{path} has no encoder at {prefix!r}. Try: {listing(list(found), 5)}")
    best = [start for start in best if not FOLLOWER.search(start)] or best or [""]
    if len(best) > 1:
        raise FscilError(f"{path} holds several encoders: {listing(best, 5)} Choose one as prefix.")

    def family(name: str) -> str:
        return name.partition(".")[0].rstrip("0123456789")

    # A classifier or a queue may lie beside the encoder; a deeper network's extra blocks may not.
    families = set(map(family, wanted)) - set(CLASSIFIERS)
    behind = {
        name.removeprefix(best[0]): t for name, t in stored.items() if name.startswith(best[0])
    }
    fits = wanted.keys() <= behind.keys() | {n for n in wanted if n.endswith("num_batches_tracked")}
    return {n: t for n, t in behind.items() if n in wanted or family(n) in families or not fits}


def load_weights(path: Path, network: nn.Module, weights: Weights, name: str) -> None:
    wanted = network.state_dict()
    problems = {
        "missing keys": [k for k in wanted if k not in weights and "num_batches_tracked" not in k],
        "unexpected keys": [key for key in weights if key not in wanted],
        "other shapes": [
            f"{key} is {tuple(weights[key].shape)} and should be {tuple(wanted[key].shape)}"
            for key in wanted
            if key in weights and weights[key].shape != wanted[key].shape
        ],
    }
    if said := [f"{kind}: {listing(keys, 6)}" for kind, keys in problems.items() if keys]:
        raise FscilError(f"{path} does not hold the weights of a {name}; {'; '.join(said)}.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise FscilError(f"{path} holds weights that are not finite.")
    network.load_state_dict(weights, strict=False)


class Unprepared(Encoder):
    """An imported encoder whose preprocessing is not all known until it meets a benchmark."""

    stated: dict[str, Any]

    def prepared(self, transform: TestTransform, normalisation: tuple, source: str) -> Encoder:
        """What was not stated is taken from `source`, and its results say so."""
        size, mean, std = (self.stated.get(key) for key in ("image_size", "mean", "std"))
        if size is not None:
            transform = self.transform
        colours = (
            normalisation[0] if mean is None else mean,
            normalisation[1] if std is None else std,
        )
        network = deepcopy(self.network)
        encoder = Encoder(network, self.backbone, transform, colours, self.rotations, self.own)
        scale = f"imported, with {listing(self.unstated)} assumed from {source}"
        encoder.history = replace(self.history, scale=scale)
        return encoder.eval()

    @property
    def unstated(self) -> list[str]:
        return [key for key in ("image_size", "mean", "std") if self.stated.get(key) is None]

    def forward(self, images: Tensor) -> Tensor:
        raise self.refusal()

    def save(self, path: Any) -> None:
        raise self.refusal()

    def refusal(self) -> FscilError:
        return FscilError(
            f"{self.history.name} does not say how to prepare its images, and there is no "
            f"benchmark to take that from. Give {listing(self.unstated)} to fscil_lab.Encoder.load."
        )

    def __repr__(self) -> str:
        return f"Encoder({self.history.name}: {self.backbone}, with the benchmark's preprocessing)"


def import_encoder(
    path: Path,
    stored: Weights,
    backbone: Backbone,
    *,
    image_size: int | None = None,
    mean: Any = None,
    std: Any = None,
    resize: int | None = None,
    rotations: int = 1,
    name: str | None = None,
    pretraining: str = NOT_STATED,
    prefix: str | None = None,
) -> Encoder:
    if resize and not image_size:
        raise FscilError("resize needs image_size, the part that is cut out.")
    transform, network_name = TestTransform.of(image_size or 224, resize), backbone_name(backbone)
    with borrowed_generator():
        network = build_backbone(backbone, transform.size)
    load_weights(path, network, encoder_weights(path, stored, network, prefix), network_name)
    stated, usual = {"image_size": image_size, "mean": mean, "std": std}, NORMALISATIONS["imagenet"]
    kind = Unprepared if any(value is None for value in stated.values()) else Encoder
    colours = usual[0] if mean is None else mean, usual[1] if std is None else std
    own = not isinstance(backbone, str)
    encoder = kind(network, network_name, transform, colours, rotations, own)
    if isinstance(encoder, Unprepared):
        encoder.stated = stated
    encoder.history = History(name or path.stem, pretraining, "imported")
    return encoder.eval()
