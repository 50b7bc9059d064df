"""The session stepper: move through the sessions, and change the model, head or shots."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ipywidgets as w

from fscil_lab.datasets.registry import BenchmarkLike
from fscil_lab.evaluation.result import Result
from fscil_lab.evaluation.sessions import run_sessions
from fscil_lab.heads import HeadLike, as_head
from fscil_lab.plots.sessions import SessionView
from fscil_lab.runs.evaluate import learner_for
from fscil_lab.runs.models import Sources, named_features, shared_benchmark
from fscil_lab.widgets.panel import Panel, dropdown, row, slider

MOST_SHOTS, DRAWS = 20, 50


class Stepper(Panel):
    """A panel that steps through the sessions, and changes the model, the head or the shots.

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
        self.view = SessionView(self.result_of(next(iter(opened)), 0, protocol.shots, 0))

        most = max(protocol.shots, min(MOST_SHOTS, *(split.most_shots for split in splits)))
        labels = ["default" if head is None else as_head(head).label for head in heads]
        controls = {
            "session": slider("session", 0, protocol.sessions, min(session, protocol.sessions)),
            "model": dropdown("model", list(opened)),
            "head": dropdown("head", [(label, index) for index, label in enumerate(labels)]),
            "shots": slider("shots", 1, most, protocol.shots),
            "draw": slider("draw", 0, DRAWS, 0),
        }
        controls["draw"].disabled = len(splits[0].pool) == splits[0].shots.size  # no spare images
        self.play = w.Play(controls["session"].value, min=0, max=protocol.sessions, interval=700)
        w.link((self.play, "value"), (controls["session"], "value"))
        choices = [controls[name] for name in ("model", "head") if len(controls[name].options) > 1]
        layout = [
            row(self.play, controls["session"], *choices),
            row(controls["shots"], controls["draw"]),
        ]
        super().__init__(self._draw, layout, **controls)

    def _evaluate(self, model: str, head: int, shots: int, draw: int) -> Result:
        learner, features = self.learners[model, head]
        return run_sessions(
            learner, features, benchmark=features.benchmark.with_shots(shots, draw or None)
        )

    def _draw(self, session: int, **choice: Any) -> bytes:
        self.result = self.result_of(*choice.values())
        self.view.show(self.result, session)
        return self.view.png()
