"""Opening a file of weights, whoever wrote it."""

import inspect
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from fscil_lab import storage
from fscil_lab.encoders import file
from fscil_lab.encoders.backbones import Backbone, as_backbone
from fscil_lab.encoders.encoder import Encoder
from fscil_lab.encoders.importing import import_encoder, read_checkpoint
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.plugins import names_a_file

CHECKPOINTS = (".pth", ".pt", ".ckpt", ".bin", ".tar")
SUFFIXES = (".safetensors", *CHECKPOINTS)
STATED = list(inspect.signature(import_encoder).parameters)[3:]


def open_file(path: Path, backbone: Backbone | None, **stated: Any) -> Encoder:
    stated = {key: value for key, value in stated.items() if value is not None}
    for key in stated:
        check_choice("option", key, STATED)
    if not path.is_file():
        raise FscilError(f"The encoder file {path} is missing.")
    if path.suffix.lower() in CHECKPOINTS:
        weights, metadata = read_checkpoint(path), dict[str, str]()
    else:
        weights, metadata = storage.read_safetensors(path, "encoder")

    if "fscil_lab" in metadata:
        provenance = {key: stated.pop(key) for key in ("name", "pretraining") if key in stated}
        if stated:
            raise FscilError(f"{path} knows its own settings: leave out {listing(list(stated))}.")
        encoder = file.restore(path, weights, metadata, backbone)
        encoder.history = replace(encoder.history, **provenance)
        return encoder

    with storage.reading(path, "encoder"):
        keys = ("rotations", "image_size", "mean", "std")
        plain = {key: json.loads(metadata[key]) for key in keys if key in metadata}
    # Only the user may name a file of code to run; a downloaded file may not.
    if backbone is None and not names_a_file(metadata.get("backbone")):
        backbone = metadata.get("backbone")
    if backbone is None:
        raise FscilError(
            f"{path} holds weights, and neither a pickled checkpoint nor a safetensors file says "
            "which network they are for. Name it: --backbone resnet20, or "
            "fscil_lab.Encoder.load(path, backbone=...)."
        )
    return import_encoder(path, weights, as_backbone(backbone), **plain | stated)
