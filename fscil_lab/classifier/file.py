"""The model file: features of the shots, and the encoder or its name. No photo, and no code."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fscil_lab import storage
from fscil_lab.datasets.protocol import by_class
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.backbones import Backbone
from fscil_lab.encoders.file import contents, restore
from fscil_lab.encoders.pretrained import Pretrained
from fscil_lab.errors import FscilError
from fscil_lab.runs.models import features_of
from fscil_lab.runs.run import Run


@dataclass(frozen=True)
class Shots:
    """One class's photos, in the order of their digests."""

    digests: tuple[int, ...]
    features: Tensor
    """(K, M, d)"""
    base: bool = False
    """Whether the run that the encoder comes from was trained on this class."""

    @classmethod
    def of(cls, features: Mapping[int, Tensor], base: bool = False) -> "Shots":
        digests = tuple(sorted(features))
        return cls(digests, torch.stack([features[digest] for digest in digests]), base)

    @classmethod
    def in_order(cls, digests: Tensor, features: Tensor, base: bool) -> "Shots":
        """Unlike `of`, it keeps identical images, which a run's dataset may hold."""
        digests, order = digests.sort(stable=True)
        return cls(tuple(digests.tolist()), features[order], base)

    def by_digest(self) -> dict[int, Tensor]:
        return dict(zip(self.digests, self.features, strict=True))


def classes_of(run: Run, mirror: bool, device: str | None) -> dict[str, Shots]:
    """What a run had learnt by its last session."""
    features, split = features_of(run, mirror=mirror, device=device), run.benchmark
    pools = [*by_class(split.base, split.labels, split.protocol.base), *split.shots]
    classes = {}
    for label, (name, rows) in enumerate(zip(split.classes, pools, strict=True)):
        digests = torch.as_tensor(split.images.digests(rows))
        classes[name] = Shots.in_order(digests, features[rows], label < split.protocol.base)
    return classes


@dataclass(frozen=True)
class Stored:
    encoder: Encoder
    classes: dict[str, Shots]
    head: Any
    """As `stored_head` gives it."""
    mirror: bool
    from_run: bool
    checksum: str


def identity(encoder: Encoder) -> str:
    """Equal for encoders that give the same features, on whatever machine."""
    if isinstance(encoder, Pretrained):
        return storage.digest(encoder.published, vars(encoder.transform), encoder.normalisation)
    return encoder.fingerprint()


def pack(
    encoder: Encoder, classes: dict[str, Shots], **settings: Any
) -> tuple[dict[str, Tensor], dict[str, str]]:
    none = torch.zeros(0, encoder.copies, encoder.width)
    tensors = {
        "features": torch.cat([none, *(shots.features for shots in classes.values())]),
        "digests": torch.tensor(
            [d for shots in classes.values() for d in shots.digests], dtype=torch.int64
        ),
    }
    about: dict = {
        "classes": [[name, len(shots.digests)] for name, shots in classes.items()],
        "base": [name for name, shots in classes.items() if shots.base],
        "encoder": identity(encoder),
        **settings,
    }
    if isinstance(encoder, Pretrained):
        about |= {"pretrained": encoder.backbone, "name": encoder.history.name}
        about |= {"whole": encoder.whole, "token_blocks": encoder.token_blocks}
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


def read(path: Path, encoder: Encoder | None, backbone: Backbone | None) -> Stored:
    """A given `encoder` must be the very one."""
    tensors, stored = storage.read_safetensors(path, "model")
    about = storage.verified(path, "classifier", tensors, stored)
    if encoder is None and "embedded" in about:
        weights = {
            k.removeprefix("encoder."): t for k, t in tensors.items() if k.startswith("encoder.")
        }
        encoder = restore(path, weights, about["embedded"], backbone)
    elif encoder is None or (isinstance(encoder, Pretrained) and not _reads_as(encoder, about)):
        encoder = Pretrained(
            encoder.backbone if encoder else about["pretrained"],
            about["whole"],
            about["token_blocks"],
        )
        encoder.history = type(encoder.history)(about["name"], encoder.history.pretraining)
    if identity(encoder) != about["encoder"]:
        raise FscilError(
            f"{path} was made with {about.get('name', 'the encoder inside it')}, and "
            f"{encoder.history.name} here has other weights or preprocessing. Features of two "
            "encoders cannot be mixed: use the model's own, or learn the photos into a new model."
        )
    classes, start, base = {}, 0, set(about["base"])
    for name, count in about["classes"]:
        digests, features = (tensors[key][start : start + count] for key in ("digests", "features"))
        classes[name] = Shots.in_order(digests, features, name in base)
        start += count
    settings = about["head"], about["mirror"], about["from_run"]
    return Stored(encoder, classes, *settings, stored["checksum"])


def _reads_as(encoder: Pretrained, about: dict[str, Any]) -> bool:
    """Whether it crops and takes tokens as the file's did. If not, the same weights are made to."""
    return "embedded" in about or (about["whole"], tuple(about["token_blocks"])) == (
        encoder.whole,
        encoder.token_blocks,
    )
