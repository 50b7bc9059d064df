"""The session stepper: move through the sessions, and change the model, head or shots."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import ipywidgets as w
import numpy as np

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.evaluation.result import Result
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.heads import HeadLike, as_head
from fscil_lab.images.cards import card, shelf
from fscil_lab.plots.sessions import SessionView
from fscil_lab.plots.style import class_names
from fscil_lab.runs.evaluate import learner_for
from fscil_lab.runs.models import Sources, named_features, shared_benchmark
from fscil_lab.widgets.fetch import Fetch
from fscil_lab.widgets.gallery import images_of, thumbnails
from fscil_lab.widgets.panel import CaptionedPanel, dropdown, row, slider

MOST_SHOTS, DRAWS = 20, 50
SHOWN = 5  # classes, and images of each


class Stepper(CaptionedPanel):
    """A panel that steps through the sessions, and changes the model, the head or the shots.

    Where the images are at hand it also shows each session's shots, and some of its mistakes.

    Args:
        models: one or several, each as for `fscil_lab.evaluate`, or a sweep. A mapping names them.
        benchmark: a run or a recording has its own.
        heads: those to offer. None stands for each model's own.
        session: where to start. Draw 0 is the benchmark's own shots.
    """

    def __init__(
        self,
        models: Sources,
        benchmark: BenchmarkLike | None = None,
        heads: Sequence[HeadLike | None] = (None,),
        session: int = 1,
    ) -> None:
        opened = named_features(models, benchmark)
        protocol = shared_benchmark(features for _, features in opened.values()).protocol
        self.learners = {}
        for name, (source, features) in opened.items():
            features[features.benchmark.pool]  # encoded now, so that no control waits for it
            for index, head in enumerate(heads):
                self.learners[name, index] = learner_for(source, features, head), features
        splits = [features.benchmark for _, features in opened.values()]
        self.result_of = lru_cache(maxsize=64)(self._evaluate)
        self.view: SessionView = SessionView(
            self.result_of(next(iter(opened)), 0, protocol.shots, 0)[0]
        )

        most = max(protocol.shots, min(MOST_SHOTS, *(split.most_shots for split in splits)))
        labels = ["default" if head is None else as_head(head).label for head in heads]
        controls = {
            "session": slider("session", 0, protocol.sessions, min(session, protocol.sessions)),
            "model": dropdown("model", list(opened)),
            "head": dropdown("head", [(label, index) for index, label in enumerate(labels)]),
            "shots": slider("shots", 1, most, protocol.shots),
            "draw": slider("draw", 0, DRAWS, 0),
        }
        self.play = w.Play(controls["session"].value, min=0, max=protocol.sessions, interval=700)
        w.link((self.play, "value"), (controls["session"], "value"))
        choices = [controls[name] for name in ("model", "head") if len(controls[name].options) > 1]
        layout = [
            row(self.play, controls["session"], *choices),
            row(controls["shots"], controls["draw"]),
        ]
        self.gallery, self._split = w.HTML(), splits[0]
        self._thumbnail = (images := images_of(splits[0])) and thumbnails(images)
        super().__init__(self.view, self._draw, layout, **controls)
        self.children += (self.gallery if images else w.VBox([self.gallery, Fetch(self._fetched)]),)

    def _fetched(self) -> None:
        self._thumbnail = (images := images_of(self._split)) and thumbnails(images)
        self.refresh()

    def _evaluate(self, model: str, head: int, shots: int, draw: int) -> tuple[Result, Benchmark]:
        learner, features = self.learners[model, head]
        split = features.benchmark.with_shots(shots, draw or None)
        return run_sessions(learner, features, benchmark=split), split

    def _draw(self, session: int, model: str, head: int, shots: int, draw: int) -> bytes:
        # With every image a shot already, no draw could give others.
        spare = len(self._split.pool) > shots * len(self._split.shots)
        self.controls["draw"].disabled = not spare
        self.controls["draw"].description = "draw" if spare else "draw (no spare images)"
        self.result, split = self.result_of(model, head, shots, draw if spare else 0)
        if self._thumbnail:
            self.gallery.value = session_pictures(self.result, split, session, self._thumbnail)
        self.view.show(self.result, session)
        return self.view.png()


def session_pictures(
    result: Result, split: Benchmark, session: int, thumbnail: Callable[[int], bytes]
) -> str:
    """What a session learns from, and test images of its classes that were taken for others."""
    arriving, names = split.protocol.arriving(session), class_names(split)
    trained, shown = split.train_rows(session), arriving[:SHOWN]
    own = {label: trained[split.labels[trained] == label] for label in shown}
    learnt = [
        card([*map(thumbnail, rows[:SHOWN].tolist())], f"{names[label]} ({len(rows)})", 34)
        for label, rows in own.items()
    ]
    predicted = result.predictions[session]
    wrong = np.flatnonzero(predicted != result.labels[: len(predicted)])
    mistakes = [
        card([thumbnail(int(split.test[i]))], f"{names[label]}\n→ {names[predicted[i]]}", 56)
        for label in shown
        for i in wrong[result.labels[wrong] == label][:2]
    ]
    title = "The shots" if session else "Some training images"
    return shelf(title, learnt) + shelf("Test images that were taken for another class", mistakes)
