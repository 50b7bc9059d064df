"""The model file: features of the shots, and the encoder or its name. No photo, and no code."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fscil_lab import storage
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.backbones import Backbone
from fscil_lab.encoders.file import contents, restore
from fscil_lab.encoders.pretrained import Pretrained
from fscil_lab.errors import FscilError


@dataclass(frozen=True)
class Shots:
    """One class's photos."""

    digests: tuple[int, ...]
    features: Tensor
    """(K, M, d)"""


def identity(encoder: Encoder) -> str:
    """Equal for encoders that give the same features, on whatever machine."""
    if isinstance(encoder, Pretrained):
        return storage.digest(encoder.published, vars(encoder.transform), encoder.normalisation)
    return encoder.fingerprint()


def pack(encoder: Encoder, classes: dict[str, Shots]) -> tuple[dict[str, Tensor], dict[str, str]]:
    none = torch.zeros(0, encoder.copies, encoder.width)
    tensors = {
        "features": torch.cat([none, *(shots.features for shots in classes.values())]),
        "digests": torch.tensor(
            [d for shots in classes.values() for d in shots.digests], dtype=torch.int64
        ),
    }
    about: dict = {
        "classes": [[name, len(shots.digests)] for name, shots in classes.items()],
        "encoder": identity(encoder),
    }
    if isinstance(encoder, Pretrained):
        about |= {"pretrained": encoder.backbone, "name": encoder.history.name}
        about |= {"whole": encoder.transform.squash, "token_blocks": encoder.token_blocks}
    else:  # ours are small, and the other machine would not have them
        weights, about["embedded"] = contents(encoder)
        tensors |= {f"encoder.{name}": tensor for name, tensor in weights.items()}
    return tensors, storage.tensor_metadata("classifier", tensors, about)


def stored_checksum(path: Path) -> str | None:
    """None for a file that is no model of ours."""
    try:
        with safe_open(path, "pt") as opened:
            return (opened.metadata() or {}).get("checksum")
    except (SafetensorError, OSError):
        return None


def read(
    path: Path, encoder: Encoder | None, backbone: Backbone | None
) -> tuple[Encoder, dict[str, Shots], str]:
    """The encoder, the classes and the file's checksum. A given `encoder` must be the very one."""
    tensors, stored = storage.read_safetensors(path, "model")
    about = storage.verified(path, "classifier", tensors, stored)
    if encoder is None and "embedded" in about:
        weights = {
            k.removeprefix("encoder."): t for k, t in tensors.items() if k.startswith("encoder.")
        }
        encoder = restore(path, weights, about["embedded"], backbone)
    elif encoder is None or (isinstance(encoder, Pretrained) and about.get("whole") is False):
        encoder = Pretrained(
            encoder.backbone if encoder else about["pretrained"],
            about["whole"],
            about.get("token_blocks", ()),
        )
        encoder.history = type(encoder.history)(about["name"], encoder.history.pretraining)
    if identity(encoder) != about["encoder"]:
        raise FscilError(
            f"{path} was made with {about.get('name', 'the encoder inside it')}, and "
            f"{encoder.history.name} here has other weights or preprocessing. Features of two "
            "encoders cannot be mixed: use the model's own, or learn the photos into a new model."
        )
    counts = [count for _, count in about["classes"]]
    parts = zip(tensors["digests"].split(counts), tensors["features"].split(counts), strict=True)
    shots = (
        [Shots(tuple(digests.tolist()), features) for digests, features in parts] if counts else []
    )
    return (
        encoder,
        dict(zip((name for name, _ in about["classes"]), shots, strict=True)),
        stored["checksum"],
    )
