"""Teaching a classifier by hand: learn and manage classes, try photos, correct, save and load."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as w

from fscil_lab.analysis.cam import Explainer
from fscil_lab.classifier import Classifier
from fscil_lab.classifier.photos import Photo, Photos, as_tensor, gather, gather_classes
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.cards import card, shelf
from fscil_lab.images.files import identify
from fscil_lab.paths import PathLike
from fscil_lab.plots.cam import MapsView, explained_photo
from fscil_lab.widgets.panel import RED, Picture, dropdown, row
from fscil_lab.widgets.teach_parts import (
    class_shelf,
    previews,
    text,
    thumbnails_of,
    typed_path,
    upload,
)

RANKS = 2
Action = Callable[[], str]
"""It returns what to tell the user."""


def _offer(control: w.Dropdown, options: list) -> None:
    """Keep the choice if it is still there."""
    values = [option[1] if isinstance(option, tuple) else option for option in options]
    chosen = control.value if control.value in values else next(iter(values), None)
    control.options = options
    control.value = chosen


class Teach(Picture):
    """A panel to teach a `Classifier` your photos, try it on others, correct it, and keep it.

    Args:
        model: the classifier. It is changed in place, and the panel follows changes from cells.
        trying: photos or a folder to start with.
        path: for Save and Load. If the model is empty and this file exists, it is loaded.
    """

    def __init__(
        self, model: Classifier, trying: Photos | None = None, path: PathLike = "my classes.fscil"
    ) -> None:
        self.model, self.photos = model, gather(trying) if trying else []
        self.pending: list[tuple[Photo, bytes]] = []
        self._explainer: Explainer | None = None
        self._busy, self._unsaved, self._last = False, bool(model.classes), ("", "")
        self.view = MapsView(1 + RANKS, "Grad-CAM on the likeness to each class's mean.")

        self.name = text("class", placeholder="its name")
        self.shots = upload("Add its photos", lambda new: self._act(partial(self._hold, new)))
        self.folder = text("or folder", placeholder="one class, or many")
        self.chosen, self.new_name = dropdown("edit", []), text("", placeholder="its new name")
        self.shot = dropdown("its photo", [])
        self.trials = upload("Add photos to try", lambda new: self._act(partial(self._try, new)))
        self.try_folder, self.path = (
            text("or folder", placeholder="to try or to score"),
            text("file", path),
        )
        self.photo, self.truth = dropdown("photo", []), dropdown("it is really", [])
        self.waiting, self.classes, self.own, self.status, self.mistakes = (
            w.HTML() for _ in range(5)
        )
        actions: dict[str, Action] = {
            "Learn": self.learn,
            "Clear": self.clear,
            "Rename": self.rename,
            "Forget": self.forget,
            "Remove": self.remove,
            "Undo": self.undo,
            "Try": self.try_out,
            "Score": self.score,
            "Correct": self.correct,
            "Save": self.save,
            "Load": self.load,
        }
        b = self.buttons = {label: self._button(label, action) for label, action in actions.items()}
        super().__init__(
            row(self.path, b["Save"], b["Load"], b["Undo"]),
            row(self.name, self.shots, self.folder, b["Learn"], b["Clear"]),
            self.waiting,
            self.classes,
            self.status,
            row(self.chosen, self.new_name, b["Rename"], b["Forget"], self.shot, b["Remove"]),
            self.own,
            row(self.trials, self.try_folder, b["Try"], b["Score"]),
            row(self.photo, self.truth, b["Correct"]),
        )
        self.unread = w.HTML()
        self.children += (self.unread, self.mistakes)
        self.photo.observe(lambda _: self._quietly(self.show), "value")
        self.chosen.observe(lambda _: self._quietly(self._show_class), "value")
        model.watch(self._changed_elsewhere)
        resuming = not model.classes and Path(path).expanduser().is_file()
        self._act(self.load if resuming else str)

    def _button(self, label: str, action: Action) -> w.Button:
        button = w.Button(description=label, layout={"width": "80px"})
        button.on_click(lambda _: self._act(action, label))
        return button

    def _act(self, action: Action, label: str = "") -> None:
        """Whatever happens, the panel then shows the model as it is."""
        if self._busy:
            return
        self._busy = True
        try:
            try:
                news = action()
            finally:
                self._last = "", ""
                self._follow()
            self.say(news)
            self._last = label, news
        except Exception as error:
            self.show_error(error)
            if not isinstance(error, FscilError | OSError):  # not the user's mistake
                raise
        finally:
            self._busy = False

    def _quietly(self, redraw: Callable[[], None]) -> None:
        if not self._busy:
            self.say("")
            redraw()

    def _changed_elsewhere(self) -> None:
        self._explainer, self._unsaved, self.mistakes.value = None, True, ""
        self._act(str)

    def _hold(self, photos: list[Photo]) -> str:
        readable, problems = previews(photos)
        self.pending += [each for each in readable if each not in self.pending]
        if problems:
            raise FscilError(f"Left out, as it cannot be read: {listing(problems, 5)}")
        return "Add more, or name the class and press Learn."

    def clear(self) -> str:
        self.pending = []
        return ""

    def learn(self) -> str:
        name, folder = self.name.value.strip(), typed_path(self.folder)
        if not (self.pending or folder):
            if self._last[0] == "Learn" and not name:  # a double click
                return self._last[1]
            raise FscilError("Add some photos, or give a folder.")
        if self.pending and folder:
            raise FscilError("Learn the added photos or the folder: clear one of the two.")
        if self.pending and not name:
            raise FscilError("Type the name of their class.")
        if folder and name and len(found := gather_classes(folder, None).classes) > 1:
            raise FscilError(
                f"That folder holds {len(found)} classes: {listing(list(found), 5)}. Clear the "
                "name to learn them all, or give the folder of one class."
            )
        self.say("Learning…")
        learnt = self.model.learn(folder or [photo for photo, _ in self.pending], name or None)
        self.name.value, self.folder.value, self.pending = "", "", []
        return repr(learnt)

    def rename(self) -> str:
        old, new = self.chosen.value, self.new_name.value.strip()
        if self._last[0] == "Rename" and not new:
            return self._last[1]
        self.model.rename(old, new)
        self.new_name.value = ""
        return f"{old} is now {new}."

    def forget(self) -> str:
        self.model.forget(name := self.chosen.value)
        return f"Forgot {name}. Undo brings it back."

    def remove(self) -> str:
        self.model.forget(name := self.chosen.value, [int(self.shot.value)])
        return f"Removed a photo of {name}. Undo brings it back."

    def undo(self) -> str:
        self.model.undo()
        return "Took back the last change."

    def _try_folder(self) -> str:
        if not (folder := typed_path(self.try_folder)):
            raise FscilError("Give a folder.")
        return folder

    def try_out(self) -> str:
        return self._try(gather(self._try_folder()))

    def _try(self, photos: list[Photo]) -> str:
        self.photos, self.photo.options = photos, []
        return ""

    def score(self) -> str:
        self.say("Scoring…")
        self.mistakes.value = self.model.score(self._try_folder())._repr_html_()
        return ""

    def correct(self) -> str:
        photo, truth = self.photos[self.photo.value], self.truth.value
        self.model.correct(photo, truth)
        if (label := self.model.predict(photo)[0].label) == truth:
            return f"Learnt this photo as {truth}."
        return (
            f"Learnt this photo as {truth}. It still looks more like {label}: a class is the mean "
            f"of all its photos, and one moves that little. Add more photos of {truth} like it."
        )

    def save(self) -> str:
        self.model.save(path := typed_path(self.path))
        self._unsaved = False
        return f"Saved {Path(path).expanduser().resolve()}."

    def load(self) -> str:
        warning = "That would drop changes that are not saved. Press Load again to do so."
        if self._unsaved and self.model.classes and self._last != ("Load", warning):
            return warning
        path, own = typed_path(self.path), self.model.encoder.own
        encoder = self.model.encoder if own else None  # no file holds a user's network
        self.model.take_over(Classifier.load(path, encoder, str(self.model.device)))
        self._unsaved = False
        return f"Loaded {path}."

    def _follow(self) -> None:
        model, names = self.model, list(self.model.classes)
        pictures = [card([small], photo.name) for photo, small in self.pending]
        self.waiting.value = shelf(f"{len(pictures)} photo(s) to learn", pictures) * bool(pictures)
        self.classes.value = class_shelf(model)
        check = repr(model.check()) if names else "Start by learning a class."
        self.status.value = self.as_text(f"{model!r}. {check}")
        _offer(self.chosen, names)
        _offer(self.truth, names)
        _offer(
            self.photo, [("/".join(Path(p.name).parts[-2:]), i) for i, p in enumerate(self.photos)]
        )
        for label in ("Save", "Rename", "Forget", "Score"):
            self.buttons[label].disabled = not names
        self.buttons["Correct"].disabled = not (names and self.photos)
        self.buttons["Clear"].disabled = not self.pending
        self._show_class()
        self.show()

    def _show_class(self) -> None:
        found = thumbnails_of(self.model, self.chosen.value) if self.chosen.value else {}
        # As text, since a browser cannot hold a 63-bit number.
        _offer(self.shot, [(str(number), str(digest)) for number, digest in enumerate(found, 1)])
        cards = [card([small], str(number)) for number, small in enumerate(found.values(), 1)]
        self.own.value, self.buttons["Remove"].disabled = shelf("", cards), not found

    def show(self) -> None:
        """The chosen photo as the encoder sees it, and maps for its likeliest classes."""
        model = self.model
        if self.photo.value is None or not model.classes:
            self.image.value = b""
            return
        photo = self.photos[self.photo.value]
        answers = model.predict(photo, RANKS)
        self.unread.value = self.as_text("".join(answers.unreadable), RED)
        if answers.unreadable:
            self.image.value = b""
            return
        self._explainer = self._explainer or Explainer(
            model.encoder, model.prototypes(), list(model.classes)
        )
        (self.answer,), image = answers, photo.open()
        crop = as_tensor(image, model.encoder.transform)
        self.view.show(*explained_photo(self._explainer, crop, self.answer))
        self.image.value = self.view.png()
        digest = identify(image)
        taught = (name for name in model.classes if digest in model.digests(name))
        self.truth.value = next(taught, self.answer.label)
