"""The smaller pieces of the `Teach` panel: text boxes, uploads and the shelf of classes."""

import contextlib
from collections.abc import Callable

import ipywidgets as w
from PIL import ImageOps

from fscil_lab import storage
from fscil_lab.classifier import Classifier
from fscil_lab.classifier.model import THUMBNAILS
from fscil_lab.classifier.photos import Photo
from fscil_lab.errors import FscilError
from fscil_lab.images.cards import SIDE, card, jpeg, shelf
from fscil_lab.images.depth import UnreadableImage
from fscil_lab.images.walk import SUFFIXES
from fscil_lab.paths import cache_folder

SHOWN_CLASSES = 60


def text(description: str, value: object = "", placeholder: str = "") -> w.Text:
    fitted = {"style": {"description_width": "initial"}, "layout": {"width": "230px"}}
    return w.Text(str(value), description=description, placeholder=placeholder, **fitted)


def typed_path(box: w.Text) -> str:
    return box.value.strip().strip('"')  # Windows copies a path in quotes


def upload(description: str, receive: Callable[[list[Photo]], None]) -> w.FileUpload:
    """It hands over each pick at once and empties itself, so no file can stay stuck in it."""
    accept, layout = ",".join(sorted(SUFFIXES)), {"width": "200px"}
    control = w.FileUpload(accept=accept, multiple=True, description=description, layout=layout)

    def picked(_: object) -> None:
        if files := control.value:
            control.set_trait("value", type(files)())
            if isinstance(files, dict):  # ipywidgets 7, as on Colab
                files = [file | {"name": name} for name, file in files.items()]
            receive([Photo(file["name"], bytes(file["content"])) for file in files])

    control.observe(picked, "value")
    return control


def previews(photos: list[Photo]) -> tuple[list[tuple[Photo, bytes]], list[str]]:
    """The photos that can be read, each with a small JPEG; and why the others cannot."""
    readable, problems = [], []
    for photo in photos:
        try:
            readable.append((photo, jpeg(ImageOps.fit(photo.open(2 * SIDE), (SIDE, SIDE)))))
        except UnreadableImage as reason:
            problems.append(f"{photo.name}: {reason}")
    return readable, problems


def thumbnails_of(model: Classifier, name: str) -> dict[int, bytes]:
    """By digest. A model file holds no picture, so the cache keeps them for next time."""
    found, folder = {}, cache_folder("thumbnails")
    for digest in model.digests(name):
        path = folder / f"{digest}.jpg"
        with contextlib.suppress(OSError, FscilError):
            if digest not in model.thumbnails:
                model.thumbnails[digest] = path.read_bytes()
            elif not path.exists():
                storage.write_bytes(path, model.thumbnails[digest])
        if digest in model.thumbnails:
            found[digest] = model.thumbnails[digest]
        if len(found) == 2 * THUMBNAILS:
            break
    return found


def class_shelf(model: Classifier) -> str:
    shown = list(model.classes.items())[:SHOWN_CLASSES]
    cards = [
        card([*thumbnails_of(model, name).values()][:5], f"{name} ({count})")
        for name, count in shown
    ]
    title = "Classes" if len(shown) == len(model.classes) else f"The first {len(shown)} classes"
    return shelf(title, cards) if cards else ""
