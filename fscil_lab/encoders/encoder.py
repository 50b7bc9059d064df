"""An encoder: a network that knows its preprocessing, its blocks and what it has seen."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscil_lab import storage
from fscil_lab.devices import borrowed_generator
from fscil_lab.encoders import adapters
from fscil_lab.encoders.backbones import Backbone
from fscil_lab.encoders.tokens import joined_tokens
from fscil_lab.errors import FscilError
from fscil_lab.images.copies import BYTES
from fscil_lab.images.transform import TestTransform
from fscil_lab.paths import PathLike

Colour = tuple[float, float, float]
NORMALISATIONS: dict[str, tuple[Colour, Colour]] = {
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
NOT_STATED = "not stated"


@dataclass(frozen=True)
class History:
    """What an encoder was trained on: it labels results, and guards against leaks."""

    name: str = "untrained"
    pretraining: str = "none"
    scale: str = ""
    """How much training it had, in words."""
    dataset: str = ""
    classes: tuple[str, ...] = ()
    pictures: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64), compare=False)
    """Digests of the training images."""
    seed: int | None = None
    signatures: np.ndarray = field(
        default_factory=lambda: np.zeros((0, BYTES), np.uint8), compare=False
    )
    """Perceptual hashes of its `trained` training images, then of their classes' test images."""
    trained: int = 0

    def without_signatures(self) -> "History":
        return replace(self, signatures=self.signatures[:0], trained=0)

    def __post_init__(self) -> None:
        # Results are ranked by pretraining, so one thing needs one spelling.
        known = {"none": "none", "scratch": "none", "imagenet": "ImageNet"}
        vars(self)["pretraining"] = known.get(self.pretraining.lower(), self.pretraining)


def rotate(images: Tensor, rotations: int) -> Tensor:
    """(..., 3, H, W) -> (..., M, 3, H, W): T_0 to T_{M−1}, even steps of a full circle."""
    quarters = range(0, 4, 4 // rotations)
    return torch.stack([images.rot90(quarter, (-2, -1)) for quarter in quarters], -4)


def virtual_images(images: Tensor, rotations: int, colour_orders: int = 1) -> Tensor:
    """(..., 3, H, W) -> (..., M, 3, H, W): each rotation in RGB order, or in GBR and BRG too."""
    rotated = rotate(images, rotations)
    if colour_orders == 1:
        return rotated
    return torch.cat([rotated.roll(-shift, -3) for shift in range(colour_orders)], -4)


def _colour(name: str, given: Any) -> Colour:
    try:
        red, green, blue = np.broadcast_to(np.asarray(given, float).ravel(), 3).tolist()
    except ValueError:
        raise FscilError(f"{name} must be one number or three, not {given!r}.") from None
    if not all(0 <= value <= 1 and (value or name == "mean") for value in (red, green, blue)):
        raise FscilError(f"{name} must lie between 0 and 1, as torchvision's does: not {given!r}.")
    return red, green, blue


class Encoder(nn.Module):
    """f in both papers: a network with its preprocessing. uint8 (N, 3, H, W) -> features (N, d).

    Get one from a run (`run.encoder`), from a file (`Encoder.load`), or from a module that you
    trained yourself (`Encoder.of`). It goes wherever a model does: `evaluate`, `Classifier`, CAM.

    Attributes:
        network: the module from normalised images to features.
        backbone: the network's name.
        transform: the test transform.
        rotations: M, the rotated copies of an image whose scores are fused (MoTiC's Eq. 14).
        token_blocks: of a ViT, the blocks whose class token and mean patch are joined as its
            feature. With none, the feature is the network's output.
        zoom: above 1, `embed` averages each feature with that of the image so much enlarged.
        history: what it was trained on.

    Example:
        >>> import fscil_lab as fl
        >>> fl.encoder_of("cifar100/motic").width
        64
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        backbone: str,
        transform: TestTransform,
        normalisation: tuple[Any, Any],
        rotations: int = 1,
        own: bool = False,
    ) -> None:
        super().__init__()
        if rotations not in (1, 2, 4):
            raise FscilError(f"rotations must be 1, 2 or 4, not {rotations}.")
        self.network, self.backbone, self.transform = network, backbone, transform
        self.rotations, self.colour_orders = rotations, 1
        self.token_blocks: tuple[int, ...] = ()
        self.zoom = 1.0
        self.own = own
        """Whether the network is the user's code, which no file of ours holds."""
        self.history = History()
        self.normalise_by(*normalisation)
        self.channels_last = not own or self._takes_channels_last()
        if self.channels_last:
            self.to(memory_format=torch.channels_last)

    @staticmethod
    def of(
        module: nn.Module,
        image_size: int,
        mean: Any = NORMALISATIONS["imagenet"][0],
        std: Any = NORMALISATIONS["imagenet"][1],
        *,
        name: str | None = None,
        pretraining: str = NOT_STATED,
        rotations: int = 1,
        resize: int | None = None,
    ) -> "Encoder":
        """Make an encoder of a module that you trained elsewhere. It takes a copy of the module.

        Args:
            module: maps normalised float images (N, 3, H, W) to features (N, d).
            image_size: H and W.
            mean, std: of its normalisation, from 0 to 1. By default ImageNet's.
            name: in tables and figures. By default the module's class.
            pretraining: "none", "ImageNet" or other words. Results are ranked only among those
                with the same pretraining.
            rotations: 2 or 4 if it was trained with rotated images as virtual classes.
            resize: scale the short edge to this and cut out the centre. By default both edges
                are scaled to `image_size`.

        Example:
            >>> from torch import nn
            >>> import fscil_lab as fl
            >>> module = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten())
            >>> encoder = fl.Encoder.of(module, image_size=32, name="pixels", pretraining="none")
            >>> fl.evaluate(encoder, "leaves").setup.model
            'pixels'
        """
        if not isinstance(module, nn.Module):
            raise FscilError(f"Encoder.of takes a trained nn.Module, not {module!r}.")
        if isinstance(module, nn.DataParallel):
            module = module.module
        transform, backbone = TestTransform.of(image_size, resize), type(module).__name__
        network = deepcopy(module).cpu().float()
        encoder = Encoder(network, backbone, transform, (mean, std), rotations, own=True).eval()
        encoder.history = History(name or backbone, pretraining)
        encoder.probe()
        return encoder

    @staticmethod
    def load(path: PathLike, backbone: Backbone | None = None, **stated: Any) -> "Encoder":
        """Open an encoder file of ours, or a checkpoint from other code.

        A checkpoint (.pth, .pt, .ckpt, .safetensors) is read as weights alone and runs no code.
        They may lie under `params`, `state_dict` or `model`, behind a prefix such as
        `module.encoder.`, and beside a classifier or a key encoder.

        Args:
            path: the file.
            backbone: the network, as a name, a class or "file.py:Class". A checkpoint needs it,
                and so does a file of ours that holds your own network.
            **stated: for a checkpoint, any of `image_size`, `mean`, `std`, `resize`, `rotations`,
                `name` and `pretraining`, as in `Encoder.of`; and `prefix`, if it holds several
                encoders. Preprocessing that is left out is the benchmark's `paper` preset's.
        """
        from fscil_lab.encoders.opening import open_file

        return open_file(Path(path).expanduser(), backbone, **stated)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, with the network's own names so that other code can load it."""
        from fscil_lab.encoders.file import contents

        storage.write_safetensors(Path(path).expanduser(), *contents(self))

    def normalise_by(self, mean: Any, std: Any) -> None:
        """Set the mean and standard deviation, from 0 to 1, that scale its pixels."""
        self.normalisation = _colour("mean", mean), _colour("std", std)
        for name, colour in zip(("mean", "std"), self.normalisation, strict=True):
            self.register_buffer(name, 255 * torch.tensor(colour), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """To float32 in channels-last memory. By whole rows, as a CPU is slow three at a time."""
        images, width = images.contiguous(memory_format=torch.channels_last), images.shape[-1]
        rows = images.permute(0, 2, 3, 1).flatten(2).to(torch.float32, copy=True)
        rows = rows.sub_(self.mean.repeat(width)).div_(self.std.repeat(width))
        normalised = rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        return normalised if self.channels_last else normalised.contiguous()

    def forward(self, images: Tensor) -> Tensor:
        return self._features(self.normalise(images)).float()

    @property
    def test_sizes(self) -> list[int]:
        """The sides at which `embed` shows an image to the network."""
        return sorted({self.transform.size, round(self.zoom * self.transform.size)})

    def embed(self, images: Tensor) -> Tensor:
        """What a head gets: test images (N, 3, H, W) -> (N, M, d), for their M virtual images."""
        enlarged = [
            F.interpolate(images.float(), size, mode="bilinear") for size in self.test_sizes[1:]
        ]
        features = []
        for shown in (images, *enlarged):
            copies = virtual_images(shown, self.rotations, self.colour_orders)
            features.append(self(copies.flatten(0, 1)).unflatten(0, copies.shape[:2]))
        return torch.stack(features).mean(0)

    def _features(self, normalised: Tensor) -> Tensor:
        if self.token_blocks:
            return joined_tokens(self.network, normalised, self.token_blocks)
        return self.network(normalised)

    def _takes_channels_last(self) -> bool:
        """It is the faster layout, but a network that calls `.view` on its maps cannot use it."""
        self.channels_last = True
        try:
            deepcopy(self).to(memory_format=torch.channels_last).probe()
        except (FscilError, RuntimeError):
            return False
        return True

    def probe(self, size: int | None = None) -> Tensor:
        """(2, d): its features of two fixed images. Refuses a network that gives anything else."""
        size = size or self.transform.size
        ramp = torch.arange(2 * 3 * size * size, device=self.mean.device).view(2, 3, size, size)
        modes = [(module, module.training) for module in self.modules()]
        try:
            with torch.no_grad(), borrowed_generator():
                out = self.eval()._features(self.normalise((ramp * ramp // size % 251).byte()))
        except (RuntimeError, AssertionError) as error:
            raise FscilError(
                f"{self.backbone} cannot take images of {size} px ({error}). Set image_size to "
                "the size that it was made for, with no size_schedule and no test_zoom."
            ) from error
        finally:
            for module, training in modes:
                module.training = training
        if not (isinstance(out, Tensor) and out.dim() == 2 and len(out) == 2):
            gave = tuple(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise FscilError(
                f"{self.backbone} must map images (N, 3, H, W) to features (N, d), but for 2 "
                f"images it gave {gave}. End its forward with pooling, such as x.mean((2, 3))."
            )
        return out.float().cpu()

    @cached_property
    def width(self) -> int:
        """d, the length of a feature."""
        return self.probe().shape[1]

    @cached_property
    def cost(self) -> tuple[int, int]:
        """Its parameters, and the FLOPs of its convolutions and linear layers for one image."""
        parameters, products = sum(p.numel() for p in self.parameters()), []

        def count(layer: Any, _: Any, output: Tensor) -> None:
            products.append(output.numel() * layer.weight[0].numel())

        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(count))
            for size in self.test_sizes if parameters else ():
                self.probe(size)
        return parameters, sum(products)  # each is two FLOPs, and the probe has two images

    @property
    def copies(self) -> int:
        """M, the virtual images that each image is encoded as."""
        return self.rotations * self.colour_orders

    @cached_property
    def _block_shapes(self) -> dict[str, tuple[int, ...]]:
        return adapters.output_shapes(adapters.candidate_blocks(self.network, self.own), self.probe)

    def blocks(self) -> dict[str, nn.Module]:
        """By name, first to last. Your own network's are its children, or its `block_names`."""
        return {name: self.network.get_submodule(name) for name in self._block_shapes}

    def map_layers(self) -> dict[str, nn.Module]:
        """Where an activation map can be taken, first to last."""
        return {
            name: adapters.map_layer(self.network, block)
            for name, block in self.blocks().items()
            if adapters.is_map(self._block_shapes[name])
        }

    def as_maps(self, output: Tensor) -> Tensor:
        """The output of one of `map_layers` as (N, channels, h, w)."""
        return adapters.as_maps(self.network, output)

    def fingerprint(self) -> str:
        """Names its weights and preprocessing, the same on every machine. Not its code."""
        settings = [self.backbone, asdict(self.transform), self.normalisation, self.copies]
        settings += [*self.token_blocks, *self.test_sizes[1:]]
        return storage.digest(settings, storage.checksum(self.network.state_dict()))

    def __repr__(self) -> str:
        return (
            f"Encoder({self.history.name}: {self.backbone}, {self.transform.size} px, "
            f"{self.width} features, {self.rotations} rotation(s))"
        )
