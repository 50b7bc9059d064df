"""Our encoder file: weights, preprocessing, history, and a probe in place of any code."""

import base64
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fscil_lab import storage
from fscil_lab.devices import borrowed_generator
from fscil_lab.encoders import low_rank
from fscil_lab.encoders.backbones import Backbone, as_backbone, build_backbone
from fscil_lab.encoders.encoder import Encoder, History
from fscil_lab.encoders.importing import load_weights
from fscil_lab.errors import FscilError
from fscil_lab.images.copies import BYTES
from fscil_lab.images.transform import TestTransform

PROBE_TOLERANCE = 1e-3  # of the features' norm; another processor's rounding stays far below


class NeedsNetwork(FscilError):
    """A stored encoder cannot be rebuilt from its name alone."""


def _encoded(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def contents(encoder: Encoder, half: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Its weights; and five plain keys that other code can read, with our own record.

    Of a pretrained network with low-rank updates, the published weights are left out.
    """
    history, network = encoder.history, encoder.network
    ranks = {name: len(layer.lora_a) for name, layer in low_rank.updates(network).items()}
    fetched = bool(ranks) and not encoder.own and history.pretraining != "none"
    left_out = low_rank.frozen_weights(network) if fetched else ()
    weights = {
        name: tensor.half() if half and tensor.is_floating_point() else tensor
        for name, tensor in network.state_dict().items()
        if name not in left_out
    }
    arrays = {
        "pictures": _encoded(history.pictures, "<i8"),
        "signatures": _encoded(history.signatures, "u1"),
    }
    about = {
        "transform": asdict(encoder.transform),
        "history": asdict(history) | arrays,
        "own": encoder.own,
        "colour_orders": encoder.colour_orders,
        "token_blocks": encoder.token_blocks,
        "zoom": encoder.zoom,
        "low_rank": ranks,
        "fetched": fetched,
        "probe": _encoded(encoder.probe().numpy(), "<f4"),
    }
    plain = {
        "backbone": encoder.backbone,
        "rotations": str(encoder.rotations),
        "image_size": str(encoder.transform.size),
        "mean": json.dumps(encoder.normalisation[0]),
        "std": json.dumps(encoder.normalisation[1]),
    }
    return weights, plain | storage.tensor_metadata("encoder", weights, about)


def restore(
    path: Path,
    weights: dict[str, Tensor],
    stored: dict[str, str],
    backbone: Backbone | None = None,
) -> Encoder:
    """The encoder that `contents` described. The user's own network must be given again."""
    about = storage.verified(path, "encoder", weights, stored)
    with storage.reading(path, "encoder"):
        name, transform = stored["backbone"], TestTransform(**about["transform"])
        colours = [json.loads(stored[key]) for key in ("mean", "std")]
        seen, rotations = about["history"], int(stored["rotations"])
    if backbone is None and (about.get("own") or ".py:" in name.lower()):
        raise NeedsNetwork(
            f"{path} holds the weights of your own network, {name}, and no code. Pass "
            f"backbone={name} where you open it, or --backbone file.py:{name}."
        )
    with borrowed_generator():  # loading must not move the user's generator
        fetch = about.get("fetched", False) and backbone is None
        network = build_backbone(as_backbone(backbone or name), transform.size, fetch)
        if ranks := about.get("low_rank"):
            low_rank.add_updates(network, ranks)
    if about.get("fetched"):
        weights = network.state_dict() | weights
    encoder = Encoder(network, name, transform, (*colours,), rotations, about.get("own", False))
    load_weights(path, encoder.network, weights, name)
    pictures = np.frombuffer(base64.b64decode(seen["pictures"]), "<i8")
    signatures = np.frombuffer(base64.b64decode(seen.get("signatures", "")), "u1").reshape(
        -1, BYTES
    )
    arrays = {"classes": tuple(seen["classes"]), "pictures": pictures, "signatures": signatures}
    encoder.history = History(**seen | arrays)
    encoder.colour_orders = about.get("colour_orders", 1)
    encoder.token_blocks = tuple(about.get("token_blocks", ()))
    encoder.zoom = about.get("zoom", 1.0)
    _check_probe(path, encoder, about)
    return encoder.eval()


def _check_probe(path: Path, encoder: Encoder, about: dict[str, Any]) -> None:
    if "probe" not in about:  # version 1 took none
        return
    then, now = np.frombuffer(base64.b64decode(about["probe"]), "<f4"), encoder.probe().numpy()
    tolerance = PROBE_TOLERANCE * np.linalg.norm(then)
    if now.size != then.size or not np.linalg.norm(now.ravel() - then) <= tolerance:
        raise NeedsNetwork(
            f"{encoder.backbone} does not compute what it did when {path} was saved: the same "
            "weights give other features, as after a change of its forward or of a stride. Pass "
            "the network as it was, or the method that changed it; or train again."
        )
