"""An encoder: a backbone that knows its preprocessing, its blocks and what it has seen."""

import base64
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fscil_lab import storage
from fscil_lab.data.framing import Framing
from fscil_lab.encoders.backbones import build_backbone
from fscil_lab.errors import FscilError
from fscil_lab.paths import PathLike

Colour = tuple[float, float, float]
NORMALISATIONS: dict[str, tuple[Colour, Colour]] = {
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class History:
    """What an encoder was trained on: it labels results, and guards against leaks."""

    name: str = "untrained"
    pretraining: str = "none"
    scale: str = ""
    dataset: str = ""
    classes: tuple[str, ...] = ()
    pictures: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64), compare=False)
    """Digests of the training images."""


def rotate(images: Tensor, rotations: int) -> Tensor:
    """(..., 3, H, W) -> (..., M, 3, H, W): T_0 to T_{M−1}, even steps of a full turn."""
    quarter_turns = range(0, 4, 4 // rotations)
    return torch.stack([images.rot90(turns, (-2, -1)) for turns in quarter_turns], -4)


class Encoder(nn.Module):
    """f in both papers: uint8 images (N, 3, H, W) -> float32 features (N, d).

    `rotations` is M, the number of turned copies of an image that classification fuses.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: str,
        framing: Framing,
        normalisation: tuple[Colour, Colour],
        rotations: int = 1,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        if rotations not in (1, 2, 4):
            raise FscilError(f"rotations must be 1, 2 or 4, not {rotations}.")
        self.backbone, self.framing, self.rotations = backbone, framing, rotations
        self.normalisation = normalisation
        self.history = History(pretraining="ImageNet" if pretrained else "none")
        self.network, self.width = self._build(pretrained)
        for name, colour in zip(("mean", "std"), normalisation, strict=True):
            self.register_buffer(name, 255 * torch.tensor(colour), persistent=False)
        self.to(memory_format=torch.channels_last)

    def _build(self, pretrained: bool) -> tuple[nn.Module, int]:
        return build_backbone(self.backbone, pretrained)

    def normalise(self, images: Tensor) -> Tensor:
        """To float32 in channels-last memory. By whole rows, as a CPU is slow three at a time."""
        images, width = images.contiguous(memory_format=torch.channels_last), images.shape[-1]
        rows = images.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True)
        rows = rows.sub_(self.mean.repeat(width)).div_(self.std.repeat(width))
        return rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalise(images)).float()

    def blocks(self) -> dict[str, nn.Module]:
        """The residual blocks by name, first to last."""
        return {
            name: module
            for name, module in self.network.named_modules()
            if name.startswith("layer") and name.count(".") == 1
        }

    def map_layers(self) -> dict[str, nn.Module]:
        """Where an activation map can be taken, first to last."""
        return self.blocks()

    def as_maps(self, output: Tensor) -> Tensor:
        """The output of one of `map_layers` as (N, channels, h, w)."""
        return output

    def fingerprint(self) -> str:
        """Changes whenever the features of an image would."""
        settings = [self.backbone, asdict(self.framing), self.normalisation, self.rotations]
        return storage.digest(settings, storage.checksum(self.network.state_dict()))

    def save(self, path: PathLike) -> None:
        """Write the weights under torchvision's names, so that other code can load them too."""
        storage.write_safetensors(Path(path), self.network.state_dict(), self.metadata())

    def metadata(self) -> dict[str, str]:
        pictures = base64.b64encode(self.history.pictures.astype("<i8").tobytes()).decode()
        about = {
            "framing": asdict(self.framing),
            "history": asdict(self.history) | {"pictures": pictures},
        }
        plain = {
            "backbone": self.backbone,
            "rotations": str(self.rotations),
            "image_size": str(self.framing.size),
            "mean": json.dumps(self.normalisation[0]),
            "std": json.dumps(self.normalisation[1]),
        }
        return plain | storage.tensor_metadata("encoder", self.network.state_dict(), about)

    @classmethod
    def load(cls, path: PathLike) -> "Encoder":
        """Open one of our encoder files, or any that has the five plain keys of `metadata`."""
        return cls.restore(Path(path), *storage.read_safetensors(Path(path), "encoder"))

    @classmethod
    def restore(cls, path: Path, weights: dict[str, Tensor], metadata: dict[str, str]) -> "Encoder":
        missing = {"backbone", "rotations", "image_size", "mean", "std"} - set(metadata)
        if missing:
            raise FscilError(
                f"{path} is not an encoder file: its metadata lacks {', '.join(sorted(missing))}."
            )
        with storage.reading(path, "encoder"):
            size = int(metadata["image_size"])
            framing, history = Framing(size, size), History(path.stem, pretraining="not stated")
            if "fscil_lab" in metadata:
                about = storage.verified(path, "encoder", weights, metadata)
                framing, seen = Framing(**about["framing"]), about["history"]
                pictures = np.frombuffer(base64.b64decode(seen["pictures"]), "<i8")
                history = History(
                    **seen | {"classes": tuple(seen["classes"]), "pictures": pictures}
                )
            mean, std = (tuple(json.loads(metadata[key])) for key in ("mean", "std"))
            with torch.random.fork_rng(devices=[]):  # loading must not move the user's generator
                encoder = cls(
                    metadata["backbone"], framing, (mean, std), int(metadata["rotations"])
                )
        try:
            encoder.network.load_state_dict(weights)
        except RuntimeError:
            raise FscilError(f"{path} does not hold the weights of a {encoder.backbone}.") from None
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FscilError(f"{path} holds weights that are not finite.")
        encoder.history = history
        return encoder.eval()

    def __repr__(self) -> str:
        return (
            f"Encoder({self.history.name}: {self.backbone}, {self.framing.size} px, "
            f"{self.width} features, {self.rotations} rotation(s))"
        )
