"""A frozen encoder and a mean for each class: FSCIL's simplest head, on the user's own photos."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from fscil_lab import storage
from fscil_lab.classifier import file
from fscil_lab.classifier.answers import Learnt, Prediction, Predictions, SelfCheck
from fscil_lab.classifier.file import Shots
from fscil_lab.classifier.leave_one_out import familiar_from, self_check
from fscil_lab.classifier.photos import Gathered, Photo, Photos, as_tensor, gather, gather_classes
from fscil_lab.datasets.benchmark import BROKEN
from fscil_lab.datasets.layout import case_clash, class_key
from fscil_lab.devices import pick_device
from fscil_lab.encoders.backbones import Backbone
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.features.extract import Embedder, frozen_copy
from fscil_lab.heads.ncm import fused_cosine
from fscil_lab.images.depth import UnreadableImage
from fscil_lab.images.files import identify, in_parallel, unreadable
from fscil_lab.images.walk import readable_name
from fscil_lab.paths import PathLike
from fscil_lab.runs.models import Source, encoder_of

DEFAULT_ENCODER = "dinov2-small"
LONGEST_NAME = 255


class Classifier:
    """Learns your own classes from a few photos each, with no training and no forgetting.

    A class is the mean of its photos' features. A call that fails changes nothing.

    Args:
        encoder: a pretrained model's name, a recording, a run, an encoder or its file.
        device: where to encode. By default the best that is present.

    Example:
        >>> import fscil_lab as fl
        >>> photos = fl.demo_photos("demo photos")
        >>> model = fl.Classifier("leaves/motic")
        >>> learnt = model.learn(photos / "week 1")
        >>> len(model.classes), len(model.predict(photos / "unsorted"))
        (3, 10)
    """

    def __init__(self, encoder: Source = DEFAULT_ENCODER, device: str | None = None) -> None:
        self.device = pick_device(device)
        self.encoder = frozen_copy(encoder_of(encoder), self.device)
        self.encoder.history = self.encoder.history.without_signatures()  # no model file needs them
        self._embed = Embedder(self.encoder, self.device)
        self._shots: dict[str, Shots] = {}
        self._saved: dict[Path, str] = {}  # each file's checksum when we last read or wrote it

    @property
    def classes(self) -> dict[str, int]:
        """How many photos each class has."""
        return {name: len(shots.digests) for name, shots in self._shots.items()}

    def learn(
        self,
        photos: Photos | Mapping[str, Photos] | Gathered,
        label: str | None = None,
        *,
        classes: str | None = None,
        skip_broken: bool = False,
    ) -> Learnt:
        """Add classes, or shots of known ones. A photo that is known already changes nothing.

        Args:
            photos: a folder of class folders or with a table of labels, a folder of one class, a
                mapping from class names to photos, or any files, folders and PIL images.
            label: the one class of all those photos.
            classes, skip_broken: as for `fscil_lab.benchmark`.

        Returns:
            What was learnt, and what was left out.
        """
        return self._learn(gather_classes(photos, label, classes), False, skip_broken)

    def correct(self, photos: Photos, label: str) -> Learnt:
        """Like `learn`, but a photo that was learnt under another class moves to this one."""
        return self._learn(gather_classes(photos, label), moving=True)

    def _learn(self, given: Gathered, moving: bool, skip_broken: bool = False) -> Learnt:
        names = self._checked_names(list(given.classes))
        by_name = zip(names, given.classes.values(), strict=True)
        labelled = [(name, photo) for name, photos in by_name for photo in photos]
        problems: list[str] = []
        encoded = list(self._encode([photo for _, photo in labelled], problems, identified=True))
        if problems and not (skip_broken and encoded):
            raise unreadable(problems, "what was given")
        read = {id(photo) for photos, _, _ in encoded for photo in photos}
        labelled = [(name, photo) for name, photo in labelled if id(photo) in read]

        owner = {digest: name for name, shots in self._shots.items() for digest in shots.digests}
        fresh: dict[str, dict[int, Tensor]] = {name: {} for name in names}
        moved: dict[str, set[int]] = {}
        digests = [digest for _, some, _ in encoded for digest in some]
        features = torch.cat([some for _, _, some in encoded])
        for (name, photo), digest, feature in zip(labelled, digests, features, strict=True):
            if owner.get(digest, name) != name:
                if not moving:
                    raise FscilError(
                        f"{photo.name} is given as {name!r}, but the same picture belongs to "
                        f"{owner[digest]!r}. Remove one of them, or move it with `correct`."
                    )
                moved.setdefault(owner.pop(digest), set()).add(digest)
            if digest not in owner:
                owner[digest], fresh[name][digest] = name, feature

        for name in {**moved, **fresh}:
            old = self._shots.get(name, Shots((), features[:0]))
            pairs = zip(old.digests, old.features, strict=True)
            kept = {d: f for d, f in pairs if d not in moved.get(name, ())} | fresh.get(name, {})
            if kept:
                self._shots[name] = Shots(tuple(kept), torch.stack(list(kept.values())))
            else:
                self._shots.pop(name, None)
        added = {name: len(shots) for name, shots in fresh.items()}
        return Learnt(
            added, len(labelled) - sum(added.values()), given.left_out | {BROKEN: sorted(problems)}
        )

    def _checked_names(self, given: Sequence[str], replacing: str | None = None) -> list[str]:
        spelling = {class_key(name): name for name in self._shots if name != replacing}
        names = [readable_name(str(name)) for name in given]
        if not names:
            raise FscilError("There is no class to learn.")
        for name in names:
            if not 0 < len(name) <= LONGEST_NAME:
                raise FscilError(f"A class name needs 1 to {LONGEST_NAME} characters.")
            if spelling.setdefault(class_key(name), name) != name:
                raise case_clash(name, spelling[class_key(name)])
        return names

    def _encode(
        self, photos: Sequence[Photo], problems: list[str], identified: bool = False
    ) -> Iterator[tuple[Sequence[Photo], Sequence[int], Tensor]]:
        """Batches of (photos, digests, features). What cannot be read is added to `problems`."""
        transform = self.encoder.transform

        def prepare(photo: Photo) -> tuple[Photo, int, Tensor] | None:
            try:
                # A digest needs every pixel, to be the same for a file and for its PIL image.
                image = photo.open(None if identified else transform.decoded_side)
            except UnreadableImage as reason:
                problems.append(f"{photo.name}: {reason}")
                return None
            return photo, identify(image) if identified else 0, as_tensor(image, transform)

        prepared = filter(None, in_parallel(prepare, photos))
        while batch := list(islice(prepared, self._embed.batch)):
            read, digests, pixels = zip(*batch, strict=True)
            yield read, digests, self._embed(torch.stack(pixels))

    def rename(self, old: str, new: str) -> None:
        """Give a class another name."""
        check_choice("class", old := readable_name(old), self._shots)
        (new,) = self._checked_names([new], replacing=old)
        if new != old and new in self._shots:
            raise FscilError(f"There is a class {new!r} already.")
        self._shots = {new if name == old else name: shots for name, shots in self._shots.items()}

    def forget(self, name: str) -> None:
        """Remove a class and its photos."""
        check_choice("class", name := readable_name(name), self._shots)
        del self._shots[name]

    def prototypes(self) -> Tensor:
        """(C, M, d), in the order of `classes`."""
        if not self._shots:
            raise FscilError("This model has learnt no class yet.")
        return torch.stack([shots.features.mean(0) for shots in self._shots.values()])

    def check(self) -> SelfCheck:
        """Leave-one-out accuracy from the shots, and the classes that get confused."""
        return self_check(self._shots, self.prototypes())

    def predict(self, photos: Photos, top: int = 3) -> Predictions:
        """For a file, a folder, a PIL image or a list of them. Unreadable ones stop no others."""
        if top < 1:
            raise FscilError(f"top must be 1 or more, not {top}.")
        names, means, least = list(self._shots), self.prototypes(), familiar_from(self._shots)
        answers = Predictions()
        for read, _, features in self._encode(gather(photos), answers.unreadable):
            scores, labels = fused_cosine(features, means).topk(min(top, len(names)))
            for photo, best, whose in zip(read, scores.tolist(), labels.tolist(), strict=True):
                ranked = [(names[c], round(s, 5)) for c, s in zip(whose, best, strict=True)]
                answers.append(Prediction(photo.name, *ranked[0], best[0] < least, ranked))
        return answers

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """It replaces only the file that this model came from, and only if nobody changed that."""
        with storage.locked(Path(path).expanduser(), shared=True):
            self._write(Path(path).expanduser(), overwrite)

    def _write(self, path: Path, overwrite: bool) -> None:
        tensors, metadata = file.pack(self.encoder, self._shots)
        stored = file.stored_checksum(path) if path.exists() else ""
        if stored != metadata["checksum"]:
            if stored not in ("", self._saved.get(path.resolve(), "")) and not overwrite:
                raise FscilError(
                    f"{path} holds something that this model does not. Choose another name, load "
                    "it and learn there, or pass overwrite=True."
                )
            storage.write_safetensors(path, tensors, metadata)
        self._saved[path.resolve()] = metadata["checksum"]

    @classmethod
    def load(
        cls,
        path: PathLike,
        encoder: Source | None = None,
        device: str | None = None,
        backbone: Backbone | None = None,
    ) -> "Classifier":
        """Open a model file. An `encoder` is needed only to check that it is the file's own.

        If that encoder is a network of your own, pass its class again as `backbone`.
        """
        path = Path(path).expanduser()
        given = None if encoder is None else encoder_of(encoder)
        own, shots, checksum = file.read(path, given, backbone)
        model = cls(own, device)
        model._shots, model._saved = shots, {path.resolve(): checksum}
        return model

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: PathLike,
        encoder: Source | None = None,
        device: str | None = None,
        backbone: Backbone | None = None,
    ) -> Iterator["Classifier"]:
        """Open or start a model file, and save it after the block. Other editors wait."""
        path = Path(path).expanduser()
        with storage.locked(path, shared=True):
            if path.exists():
                model = cls.load(path, encoder, device, backbone)
            else:
                model = cls(encoder or DEFAULT_ENCODER, device)
            yield model
            model._write(path, overwrite=False)

    def __repr__(self) -> str:
        name, photos = self.encoder.history.name, sum(self.classes.values())
        return f"Classifier on {name}: {len(self._shots)} classes, {photos} photos"
