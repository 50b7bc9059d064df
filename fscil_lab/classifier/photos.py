"""From what a user points at (folders, files, PIL images) to named photos and their pixels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscil_lab.datasets.layout import describe_left_out, read_layout
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.cards import SIDE, jpeg
from fscil_lab.images.decode import decode, upright_rgb
from fscil_lab.images.transform import TestTransform
from fscil_lab.images.walk import natural_key, walk


@dataclass(frozen=True)
class Photo:
    name: str
    content: Path | bytes | Image.Image

    def open(self, at_least: int | None = None) -> Image.Image:
        if isinstance(self.content, Image.Image):
            return upright_rgb(self.content)
        return decode(
            BytesIO(self.content) if isinstance(self.content, bytes) else self.content, at_least
        )


One = str | PathLike | Image.Image | Photo
Photos = One | Iterable[One]


def as_tensor(image: Image.Image, transform: TestTransform) -> Tensor:
    """uint8 (3, size, size): the very crop that the encoder sees."""
    return torch.from_numpy(np.array(transform.picture(image))).permute(2, 0, 1)


def thumbnail(pixels: Tensor) -> bytes:
    """A small JPEG of uint8 (3, size, size)."""
    return jpeg(Image.fromarray(pixels.permute(1, 2, 0).numpy()).resize((SIDE, SIDE)))


def gather(given: Photos) -> list[Photo]:
    def each() -> Iterator[Photo]:
        for index, item in enumerate([given] if isinstance(given, One) else given):
            if isinstance(item, Photo):
                yield item
            elif isinstance(item, Image.Image):
                yield Photo(str(getattr(item, "filename", "")) or f"image {index + 1}", item)
            elif not isinstance(item, str | PathLike):
                raise FscilError(f"Give paths or PIL images, not a {type(item).__name__}.")
            elif (path := Path(item).expanduser()).is_dir():
                found = walk(path)  # what is not read is then named as unreadable
                for file in (*found.images, *found.unsupported):
                    yield Photo(str(path / file), path / file)
            else:
                yield Photo(str(path), path)

    photos = list(each())
    if not photos:
        raise FscilError(f"There are no images in {given}.")
    return photos


@dataclass(frozen=True)
class Gathered:
    classes: dict[str, list[Photo]]
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The photos that take no part, by the reason."""


def gather_classes(
    given: "Photos | Mapping[str, Photos] | Gathered",
    label: str | None,
    choice: str | None = None,
    testing: bool = False,
) -> Gathered:
    """Photos by class: as mapped, all under `label`, or as their folder's layout has them.

    Of a folder with two sides it takes the training photos, or the others if `testing`.
    """
    if isinstance(given, Gathered):
        return given
    if isinstance(given, Mapping):
        return Gathered({name: gather(photos) for name, photos in given.items()})
    if label is not None:
        return Gathered({label: gather(given)})
    if not isinstance(given, str | PathLike) or Path(given).expanduser().is_file():
        raise FscilError("Single photos need a label: the name of their class.")

    layout = read_layout(Path(given).expanduser(), choice)
    root, classes, tested = layout.root, layout.classes, layout.tested or set()
    if len(classes) == 1 and layout.loose:
        raise FscilError(
            f"{root} holds both photos ({listing(layout.loose, 3)}) and a folder of photos. Give a "
            "label if all are of one class, or put each class in a folder of its own."
        )
    others, side = tested, "test"
    if testing and tested:
        others, side = {file for files in classes.values() for file in files} - tested, "training"
    left_out = layout.left_out | {f"as the folder's {side} photos": sorted(others, key=natural_key)}
    if classes:
        left_out["in no class folder"] = layout.loose
    elif layout.loose:  # a folder of one class's photos
        classes = {root.resolve().name: layout.loose}
    else:
        raise FscilError(
            " ".join([f"There are no images in {given}.", *describe_left_out(left_out)])
        )
    kept = {name: [root / f for f in files if f not in others] for name, files in classes.items()}
    return Gathered({name: gather(paths) for name, paths in kept.items() if paths}, left_out)
