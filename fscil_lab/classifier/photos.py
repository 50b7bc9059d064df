"""From what a user points at (folders, files, PIL images) to named photos and their pixels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fscil_lab.datasets.folder import class_folders
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.decode import decode, upright_rgb
from fscil_lab.images.transform import TestTransform
from fscil_lab.images.walk import image_files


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
                yield from (Photo(str(path / file), path / file) for file in image_files(path))
            else:
                yield Photo(str(path), path)

    photos = list(each())
    if not photos:
        raise FscilError(f"There are no images in {given}.")
    return photos


def gather_classes(
    given: Photos | Mapping[str, Photos], label: str | None
) -> dict[str, list[Photo]]:
    """Photos by class: as mapped, all under `label`, or by the folders that they lie in."""
    if isinstance(given, Mapping):
        return {name: gather(photos) for name, photos in given.items()}
    if label is not None:
        return {label: gather(given)}
    if not isinstance(given, str | PathLike) or Path(given).expanduser().is_file():
        raise FscilError("Single photos need a label: the name of their class.")

    root, classes, tested = class_folders(Path(given).expanduser())
    loose = [file for file in image_files(root) if "/" not in file]
    if not classes:  # a folder of one class's photos
        return {root.resolve().name: gather(root)}
    if len(classes) == 1 and loose:
        raise FscilError(
            f"{root} holds both photos ({listing(loose, 3)}) and a folder of photos. Give a label "
            "if all are of one class, or put each class in a folder of its own."
        )
    kept = {
        name: [root / f for f in files if f not in (tested or ())]
        for name, files in classes.items()
    }
    return {name: gather(paths) for name, paths in kept.items() if paths}
