"""Teaching a classifier by hand: learn classes, try photos, correct mistakes, and save."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as w

from fscil_lab.analysis.cam import Explainer
from fscil_lab.classifier import Classifier
from fscil_lab.classifier.photos import Photo, Photos, as_tensor, gather
from fscil_lab.errors import FscilError
from fscil_lab.images.walk import SUFFIXES
from fscil_lab.paths import PathLike
from fscil_lab.plots.cam import MapsView, explained_photo
from fscil_lab.widgets.panel import DRAWING, Picture, dropdown, row

SHOWN_CLASSES = 2


def text(description: str, value: object = "", placeholder: str = "") -> w.Text:
    fitted = {"style": {"description_width": "initial"}, "layout": {"width": "290px"}}
    return w.Text(str(value), description=description, placeholder=placeholder, **fitted)


def upload(description: str) -> w.FileUpload:
    return w.FileUpload(
        accept=",".join(sorted(SUFFIXES)),
        multiple=True,
        description=description,
        layout={"width": "200px"},
    )


def uploaded(control: w.FileUpload) -> list[Photo]:
    if isinstance(control.value, dict):  # ipywidgets 7, as on Colab
        return [Photo(name, file["content"]) for name, file in control.value.items()]
    return [Photo(file["name"], bytes(file["content"])) for file in control.value]


class Teach(Picture):
    """A panel to teach a `Classifier` your photos, try it on others, and correct it.

    Args:
        model: the classifier, which is changed in place.
        trying: photos or a folder to start with.
        path: where Save writes the model.
    """

    def __init__(
        self, model: Classifier, trying: Photos | None = None, path: PathLike = "my classes.fscil"
    ) -> None:
        self.model, self.photos = model, gather(trying) if trying else []
        self._explainer: Explainer | None = None
        self.view = MapsView(
            1 + SHOWN_CLASSES,
            "Grad-CAM on the likeness to each class's mean. Scores are cosines, not probabilities.",
        )
        self.name = text("class", placeholder="its name")
        self.folder = text("or folder", placeholder="of one class, or of class folders")
        self.try_folder, self.path = text("or folder"), text("file", path)
        self.shots, self.trials = upload("Upload its photos"), upload("Upload photos to try")
        self.photo, self.truth = dropdown("photo", []), dropdown("it is really", [])
        actions = {
            "Learn": self.learn,
            "Try": self.try_out,
            "Correct": self.correct,
            "Save": self.save,
        }
        self.buttons = {label: self._button(label, action) for label, action in actions.items()}
        super().__init__(
            row(self.name, self.shots, self.folder, self.buttons["Learn"]),
            row(self.trials, self.try_folder, self.buttons["Try"]),
            row(self.photo, self.truth, self.buttons["Correct"]),
            row(self.path, self.buttons["Save"]),
        )
        self.photo.observe(lambda _: self._act(self.show), "value")
        self.trials.observe(
            lambda _: self._act(self.try_out) if self.trials.value else None, "value"
        )
        self._changed("")

    def _button(self, label: str, action: Callable[[], None]) -> w.Button:
        button = w.Button(description=label, layout={"width": "90px"})
        button.on_click(lambda _: self._act(action))
        return button

    def _act(self, action: Callable[[], None]) -> None:
        """A mistake is the user's to read here; anything else is raised as well."""
        try:
            action()
        except (FscilError, OSError) as error:
            self.show_error(error)
        except Exception as error:
            self.show_error(error)
            raise

    def _given(self, control: w.FileUpload, folder: w.Text) -> Photos:
        # Windows copies a path in quotes.
        given = uploaded(control) or folder.value.strip().strip('"')
        if not given:
            raise FscilError("Upload some photos, or give a folder.")
        return given

    def learn(self) -> None:
        self.say("Learning…")
        learnt = self.model.learn(
            self._given(self.shots, self.folder), self.name.value.strip() or None
        )
        self.name.value = self.folder.value = ""
        self.shots.set_trait("value", type(self.shots.value)())
        self._changed(repr(learnt))

    def try_out(self) -> None:
        self.photos = gather(self._given(self.trials, self.try_folder))
        self.trials.set_trait("value", type(self.trials.value)())
        self.photo.options = []
        self._changed("")

    def correct(self) -> None:
        self.model.correct(self.photos[self.photo.value], self.truth.value)
        self._changed(f"Learnt this photo as {self.truth.value}.")

    def save(self) -> None:
        self.model.save(self.path.value.strip())
        self.say(f"Saved {Path(self.path.value.strip()).expanduser().resolve()}.")

    def _changed(self, news: str) -> None:
        """Bring the controls in line with the model and the photos."""
        classes, self._explainer = list(self.model.classes), None
        self.truth.options = classes
        self.buttons["Save"].disabled = not classes
        self.buttons["Correct"].disabled = not (classes and self.photos)
        check = repr(self.model.check()) if classes else "Start by learning a class."
        self._status = f"{news} {self.model!r}. {check}".strip()
        if self.photos and not self.photo.options:
            self.photo.options = [
                ("/".join(Path(p.name).parts[-2:]), i) for i, p in enumerate(self.photos)
            ]
        if self.photos and self.photo.value is None:
            self.photo.index = 0  # which shows it
        else:
            self.show()

    def show(self) -> None:
        """The chosen photo as the encoder sees it, and maps for its likeliest classes."""
        self.say(self._status)
        if self.photo.value is None or not self.model.classes:
            return
        photo, model = self.photos[self.photo.value], self.model
        answers = model.predict(photo, SHOWN_CLASSES)
        if answers.unreadable:
            self.image.value = b""
            raise FscilError(answers.unreadable[0])
        if self._explainer is None:
            self._explainer = Explainer(model.encoder, model.prototypes(), list(model.classes))
        (self.answer,), transform = answers, model.encoder.transform
        crop = as_tensor(photo.open(transform.decoded_side), transform)
        with DRAWING:
            self.view.show(*explained_photo(self._explainer, crop, self.answer))
            self.image.value = self.view.png()
        self.truth.value = self.answer.label
