"""A frozen encoder and a head, on the user's own photos."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from weakref import WeakMethod

import torch
from torch import Tensor

from fscil_lab import storage
from fscil_lab.classifier import file
from fscil_lab.classifier.answers import Learnt, Prediction, Predictions, SelfCheck
from fscil_lab.classifier.file import Shots, classes_of
from fscil_lab.classifier.fit import Fit
from fscil_lab.classifier.photos import (
    Gathered,
    Photo,
    Photos,
    as_tensor,
    gather,
    gather_classes,
    thumbnail,
)
from fscil_lab.classifier.scoring import Score, score
from fscil_lab.datasets.benchmark import BROKEN
from fscil_lab.datasets.layout import case_clash, class_key
from fscil_lab.devices import pick_device
from fscil_lab.encoders.backbones import Backbone
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.features.extract import Embedder, encoding_bar, frozen_copy, mirror_mean
from fscil_lab.heads import OWN, Head, HeadLike, as_head, head_named, stored_head
from fscil_lab.images.depth import UnreadableImage
from fscil_lab.images.files import identify, in_parallel, unreadable
from fscil_lab.images.walk import readable_name
from fscil_lab.paths import PathLike
from fscil_lab.runs.models import Source, encoder_of, open_model
from fscil_lab.runs.run import Run

DEFAULT_ENCODER, DEFAULT_HEAD = "dinov2-small", "lda"
LONGEST_NAME = 255
UNDO_STEPS = 50
THUMBNAILS, MOST_THUMBNAILS = 10, 2000  # of a class, and in all


class Classifier:
    """Learns your own classes from a few photos each, with no training and no forgetting.

    It keeps each photo's feature, and fits its head to those. A call that fails changes nothing.

    Args:
        encoder: a pretrained model's name, a recording, an encoder, its file, a run or its folder.
        device: where to encode. By default the best that is present.
        head: a head, its name or "file.py:Class". By default `lda`, or a run's own.
        mirror: average each feature with that of the mirrored photo. By default only if a run does.
        with_classes: start with a run's classes, and so answer as its result did. By default for
            a `Run`, and not for a folder's name.

    Attributes:
        thumbnails: small JPEGs of a few photos of each class, by digest. They are never saved.

    Example:
        >>> import fscil_lab as fl
        >>> photos = fl.demo_photos("demo photos")
        >>> model = fl.Classifier("leaves/motic")
        >>> learnt = model.learn(photos / "week 1")
        >>> len(model.classes), len(model.predict(photos / "unsorted"))
        (3, 10)
    """

    def __init__(
        self,
        encoder: Source = DEFAULT_ENCODER,
        device: str | None = None,
        head: HeadLike | None = None,
        mirror: bool | None = None,
        with_classes: bool | None = None,
    ) -> None:
        given, self.device = open_model(encoder), pick_device(device)
        run = given if isinstance(given, Run) else None
        # A method's own head needs its code and its trained parts, which no model file holds.
        head = head or (run.head if run and run.settings["head"] != OWN else DEFAULT_HEAD)
        self._head, self._from_run = as_head(head), run is not None
        self.mirror = bool(run and run.settings["mirror"]) if mirror is None else mirror
        self.encoder = frozen_copy(encoder_of(given), torch.device("cpu"))
        self.encoder.history = self.encoder.history.without_signatures()  # no model file needs them
        self._embed = Embedder(self.encoder, self.device)
        with_classes = run is encoder if with_classes is None else with_classes
        self._shots = classes_of(run, self.mirror, device) if run and with_classes else {}
        self._earlier: deque[dict[str, Shots]] = deque(maxlen=UNDO_STEPS)
        self._saved: dict[Path, str] = {}  # each file's checksum when we last read or wrote it
        self._watchers: list[WeakMethod] = []
        self.thumbnails: dict[int, bytes] = {}

    @property
    def classes(self) -> dict[str, int]:
        """How many photos each class has."""
        return {name: len(shots.digests) for name, shots in self._shots.items()}

    def digests(self, name: str) -> tuple[int, ...]:
        """What stands for each of a class's photos: a number made of its pixels."""
        return self._shots[name].digests

    @property
    def head(self) -> Head:
        """What turns features into scores. Setting another needs no photo."""
        return self._head

    @head.setter
    def head(self, head: HeadLike) -> None:
        self._head = as_head(head)
        self._changed()

    @cached_property
    def fit(self) -> Fit:
        """The head as fitted to the shots, with its calibration."""
        return Fit(self._shots, self._head)

    def watch(self, method: Callable[[], None]) -> None:
        """Call an object's `method` after every change, for as long as that object lives."""
        self._watchers.append(WeakMethod(method))

    def _changed(self) -> None:
        vars(self).pop("fit", None)
        for method in filter(None, [watcher() for watcher in self._watchers]):
            method()

    def _become(self, shots: dict[str, Shots]) -> None:
        if [*shots] != [*self._shots] or any(
            shots[name] is not self._shots[name] for name in shots
        ):
            self._earlier.append(self._shots)
            self._shots = shots
            self._changed()

    def undo(self) -> None:
        """Take back the last change to the classes."""
        if not self._earlier:
            raise FscilError("There is nothing to undo.")
        self._shots = self._earlier.pop()
        self._changed()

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
        owner = {digest: name for name, shots in self._shots.items() for digest in shots.digests}
        fresh: dict[str, dict[int, Tensor]] = {name: {} for name in names}
        moved: dict[str, set[int]] = {}
        problems: list[str] = []
        read = 0
        for batch in self._encode([photo for _, photo in labelled], problems, identified=True):
            for index, digest, pixels, feature in zip(*batch, strict=True):
                (name, photo), read = labelled[index], read + 1
                if owner.get(digest, name) != name:
                    if not moving:
                        raise FscilError(
                            f"{photo.name} is given as {name!r}, but the same picture belongs to "
                            f"{owner[digest]!r}. Remove one of them, or move it with `correct`."
                        )
                    moved.setdefault(owner.pop(digest), set()).add(digest)
                if digest not in owner:
                    owner[digest], fresh[name][digest] = name, feature
                if len(fresh[name]) <= THUMBNAILS and len(self.thumbnails) < MOST_THUMBNAILS:
                    self.thumbnails[digest] = thumbnail(pixels)
        if problems and not (skip_broken and read):
            raise unreadable(problems, "what was given")

        self._become(self._edited({name: own for name, own in fresh.items() if own}, moved))
        added = {name: len(shots) for name, shots in fresh.items()}
        return Learnt(
            added, read - sum(added.values()), given.left_out | {BROKEN: sorted(problems)}
        )

    def _edited(
        self, added: Mapping[str, dict[int, Tensor]], removed: Mapping[str, set[int]]
    ) -> dict[str, Shots]:
        classes = dict(self._shots)
        for name in {**removed, **added}:
            old = classes.get(name)
            kept = (old.by_digest() if old else {}) | added.get(name, {})
            kept = {digest: f for digest, f in kept.items() if digest not in removed.get(name, ())}
            if kept:
                trained = self._from_run and name in self.encoder.history.classes
                classes[name] = Shots.of(kept, old.base if old else trained)
            else:
                del classes[name]
        return classes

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
    ) -> Iterator[tuple[Sequence[int], Sequence[int], Tensor, Tensor]]:
        """Batches of (positions, digests, pixels, features). The unreadable go to `problems`."""
        transform = self.encoder.transform

        def prepare(index: int) -> tuple[int, int, Tensor] | None:
            try:
                # A digest needs every pixel, to be the same for a file and for its PIL image.
                image = photos[index].open(None if identified else transform.decoded_side)
            except UnreadableImage as reason:
                problems.append(f"{photos[index].name}: {reason}")
                return None
            return index, identify(image) if identified else 0, as_tensor(image, transform)

        prepared = filter(None, in_parallel(prepare, range(len(photos))))
        with encoding_bar(len(photos)) as bar:
            while batch := list(islice(prepared, self._embed.batch)):
                positions, digests, crops = zip(*batch, strict=True)
                pixels = torch.stack(crops)
                yield (
                    positions,
                    digests,
                    pixels,
                    mirror_mean(partial(self._embed, pixels), self.mirror),
                )
                bar.update(len(batch))

    def rename(self, old: str, new: str) -> None:
        """Give a class another name."""
        check_choice("class", old := readable_name(old), self._shots)
        (new,) = self._checked_names([new], replacing=old)
        if new != old and new in self._shots:
            raise FscilError(f"There is a class {new!r} already.")
        self._become({new if name == old else name: shots for name, shots in self._shots.items()})

    def forget(self, name: str, digests: Iterable[int] | None = None) -> None:
        """Remove a class and its photos, or only the photos with some of its `digests`."""
        check_choice("class", name := readable_name(name), self._shots)
        gone = set(self.digests(name) if digests is None else digests)
        self._become(self._edited({}, {name: gone}))

    def prototypes(self) -> Tensor:
        """(C, M, d), in the order of `classes`."""
        if not self._shots:
            raise FscilError("This model has learnt no class yet.")
        return torch.stack([shots.features.mean(0) for shots in self._shots.values()])

    def check(self) -> SelfCheck:
        """Its accuracy on the shots, each as if not learnt, and the classes that get confused."""
        return self.fit.check()

    def predict(self, photos: Photos, top: int = 3, error_rate: float | None = None) -> Predictions:
        """Classify photos. Unreadable ones stop no others.

        Args:
            photos: a file, a folder, a PIL image or a list of them.
            top: how many classes to give for each.
            error_rate: such as 0.02. Answers are then marked as not `sure` where the others
                could not otherwise keep to it, and so are unfamiliar photos.
        """
        if top < 1:
            raise FscilError(f"top must be 1 or more, not {top}.")
        if error_rate is not None and not 0 < error_rate < 1:
            raise FscilError(f"error_rate is a share, such as 0.05 for 5%; not {error_rate}.")
        fit, given, answers = self.fit, gather(photos), Predictions()
        least = error_rate and fit.least_sure(error_rate)
        for positions, _, _, features in self._encode(given, answers.unreadable):
            scores, flags = fit.scores(features), fit.unfamiliar(features).tolist()
            best, labels = scores.topk(min(top, len(fit.names)))
            chances = fit.probabilities(scores).amax(1).tolist()
            for row, index in enumerate(positions):
                pairs = zip(labels[row].tolist(), best[row].tolist(), strict=True)
                ranked = [(fit.names[label], round(value, 5)) for label, value in pairs]
                sure = not least or (chances[row] >= least and not flags[row])
                name, chance = given[index].name, round(chances[row], 5)
                answers.append(Prediction(name, *ranked[0], flags[row], ranked, chance, sure))
        return answers

    def score(self, photos: Photos | Mapping[str, Photos], *, classes: str | None = None) -> Score:
        """Its accuracy on labelled `photos`, given as for `learn`, and a gallery of its mistakes.

        A photo that it has learnt is scored as if it had not. Of `train/` and `test/`, it takes
        `test/`.
        """
        return score(self.fit, gather_classes(photos, None, classes, testing=True), self._encode)

    def export(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one ONNX file: uint8 RGB (H, W, 3) in, and `probabilities` of its `classes` out."""
        from fscil_lab.classifier.export import export

        if (target := _file(path)).exists() and not overwrite:
            raise FscilError(f"{target} exists. Choose another name, or ask to overwrite it.")
        export(self.encoder, self.mirror, self.fit, list(self._shots), target)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """It replaces only the file that this model came from, and only if nobody changed that."""
        with storage.locked(target := _file(path), shared=True):
            self._write(target, overwrite)

    def _write(self, path: Path, overwrite: bool) -> None:
        tensors, metadata = file.pack(
            self.encoder,
            self._shots,
            head=stored_head(self._head),
            mirror=self.mirror,
            from_run=self._from_run,
        )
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
        head: HeadLike | None = None,
    ) -> "Classifier":
        """Open a model file. An `encoder` is needed only to check that it is the file's own.

        A file holds no code, so pass a network or a head of your own again, as `backbone` or
        `head`. Any other `head` takes the place of the file's.
        """
        given = None if encoder is None else encoder_of(encoder)
        stored = file.read(path := _file(path), given, backbone)
        if head is None and isinstance(stored.head, dict) and stored.head["own"]:
            raise FscilError(
                f"{path} was saved with your own head, {stored.head['label']}. Pass that or "
                "another as head= (--head)."
            )
        chosen = as_head(head) if head else head_named(stored.head)
        if (
            isinstance(stored.head, dict)
            and chosen.name == stored.head["name"]
            and not chosen.given()
        ):
            chosen = chosen.replace(**stored.head["settings"])
        model = cls(stored.encoder, device, chosen, stored.mirror)
        model._shots, model._from_run = stored.classes, stored.from_run
        model._saved = {path.resolve(): stored.checksum}
        return model

    def take_over(self, other: "Classifier") -> None:
        """Become an `other` model, such as one just loaded. Panels that show this one follow."""
        vars(self).update(vars(other) | {"_watchers": self._watchers})
        self._changed()

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: PathLike,
        encoder: Source | None = None,
        device: str | None = None,
        backbone: Backbone | None = None,
        head: HeadLike | None = None,
        mirror: bool | None = None,
    ) -> Iterator["Classifier"]:
        """Open or start a model file, and save it after the block. Other editors wait."""
        with storage.locked(path := _file(path), shared=True):
            if path.exists():
                model = cls.load(path, encoder, device, backbone, head)
            else:
                model = cls(encoder or DEFAULT_ENCODER, device, head, mirror, with_classes=False)
            if mirror not in (None, model.mirror):
                raise FscilError(f"{path} keeps the mirroring that it was made with.")
            yield model
            model._write(path, overwrite=False)

    def __repr__(self) -> str:
        name, photos = self.encoder.history.name, sum(self.classes.values())
        head = self._head.label + ", mirrored" * self.mirror
        return f"Classifier on {name} ({head}): {len(self._shots)} classes, {photos} photos"


def _file(path: PathLike) -> Path:
    if (file := Path(path).expanduser()).is_dir():  # as an empty name is, too
        raise FscilError(f"Give a file's name, such as birds.fscil; {str(path)!r} is none.")
    return file
