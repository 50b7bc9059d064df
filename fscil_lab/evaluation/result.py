"""A result: plain data that knows how to show itself."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fscil_lab import storage
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.errors import FscilError
from fscil_lab.evaluation import metrics
from fscil_lab.evaluation.metrics import Session

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SUMMARY = ("first", "last", "average", "drop", "base", "new", "harmonic")
STORED = "a stored result"


@dataclass(frozen=True)
class Setup:
    """What was measured, on what: it travels with the numbers into every table and figure."""

    model: str
    backbone: str
    pretraining: str
    scale: str
    head: str
    mirror: bool
    dataset: str
    data: str
    standing: str
    published_split: bool
    split: str
    """Equal for equal classes, shots and test images."""
    features: str
    """Where they came from: images, a recording or a file; or `STORED`, for scores alone."""
    seed: int | None = None
    validation: bool = False
    pictures: str = field(default="", compare=False)
    """Equal for the same pictures in the same roles, whatever their names; "" if not known."""
    image_size: int | None = field(default=None, compare=False)
    parameters: int | None = field(default=None, compare=False)
    """Of the encoder. Neither is known of a feature file."""
    flops: int | None = field(default=None, compare=False)
    """For one test image, its rotations and its mirror image included."""
    seconds: float | None = field(default=None, compare=False)
    """Of training until session 0 ended, an earlier stage included."""
    keeps: str = field(default="not stated", compare=False)
    """Of earlier classes, beside the weights: images, features or nothing."""
    class_bytes: int | None = field(default=None, compare=False)
    """Stored for each new class."""

    def same_data(self, other: "Setup") -> bool:
        if self.pictures and other.pictures:
            return self.pictures == other.pictures
        return self.split == other.split

    @property
    def training(self) -> str:
        """How much training the encoder had, and from which seed."""
        return self.scale if self.seed is None else f"{self.scale}, seed {self.seed}"

    @property
    def classifier(self) -> str:
        """The head and the mirroring in words, with no name from code."""
        return self.head.replace("_", " ").replace("=", " ") + ", mirrored" * self.mirror

    def caption(self, protocol: Protocol) -> str:
        pretraining = (
            "from scratch" if self.pretraining == "none" else f"pretraining: {self.pretraining}"
        )
        model = [
            self.backbone,
            pretraining,
            self.training,
            f"head {self.classifier}",
        ]
        whose = "Ours, recorded, on" if self.features == STORED else "Measured here from"
        source = self.data if self.features == STORED else f"{self.features} of {self.data}"
        return (
            f"{self.model} ({', '.join(filter(None, model))}). {whose} {source}, {protocol}: "
            f"{self.standing}."
        )


def summarise(sessions: list[Session]) -> dict[str, float]:
    """A run of sessions in the numbers that papers quote. `base` to `harmonic` are the last's."""
    first, last = sessions[0], sessions[-1]
    average = float(np.mean([session.accuracy for session in sessions]))
    drop = first.accuracy - last.accuracy
    values = first.accuracy, last.accuracy, average, drop, last.base, last.new, last.harmonic
    return dict(zip(SUMMARY, np.array(values, float).tolist(), strict=True))


@dataclass(frozen=True, repr=False)
class Result:
    """The scores of one model in every session, in percent. `fscil_lab.evaluate` returns one.

    Attributes:
        sessions: for each, its `accuracy`, and that on `base` and on `new` classes.
        setup: what was measured, and on what.
        classes: the class names.
        matrix: `matrix[t][j]`, the accuracy after session t on the classes of session j ≤ t.
        labels, predictions: the test images' true classes, and each session's answers.

    Example:
        >>> import fscil_lab as fl
        >>> result = fl.evaluate("cifar100/ce")
        >>> len(result.table()), round(result.last)
        (9, 50)
    """

    setup: Setup
    protocol: Protocol
    classes: tuple[str, ...]
    sessions: list[Session]
    labels: np.ndarray = field(compare=False)
    """(N,) of the test images, sorted: session t tests on the first `sessions[t].images`."""
    predictions: list[np.ndarray] = field(compare=False)
    draws: list[list[Session]] = field(default_factory=list)
    """The sessions again under each redraw of the shots. Draw i has seed i."""
    drawn_from: int = 0
    """The fewest images that a new class had to draw from."""
    matrix: list[list[float]] = field(default_factory=list, compare=False)
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Of the training behind it, by which tables tell their rows apart. A run's record has them."""

    @property
    def last(self) -> float:
        """The accuracy in the last session, over all classes."""
        return self.sessions[-1].accuracy

    @property
    def average(self) -> float:
        """Over all sessions, session 0 included."""
        return self.summary()["average"]

    @property
    def drop(self) -> float:
        """A_0 − A_T. It rewards a weak start, so read it beside `last`."""
        return self.summary()["drop"]

    @property
    def forgetting(self) -> float | None:
        """How far each earlier session's classes end below their best accuracy, on average."""
        return metrics.forgetting(self.matrix) if self.matrix else None

    @property
    def gacc(self) -> float | None:
        """Generalised average accuracy: like `average`, but new classes weigh more."""
        return metrics.generalised_accuracy(self.matrix, self.protocol) if self.matrix else None

    def trained_as(self, about: Mapping[str, Any]) -> "Result":
        """A copy that knows the settings and the time in a run's or a recording's record."""
        seconds, stage = about.get("seconds"), about.get("earlier_stage")
        while stage:
            seconds, stage = seconds + stage["seconds"], stage["earlier_stage"]
        own_code = {} if about.get("built_in", True) else {"code": about["code"][:6]}
        settings = about["settings"] | own_code
        return replace(self, setup=replace(self.setup, seconds=seconds), settings=settings)

    @property
    def caption(self) -> str:
        """One sentence on the model, the data and the split."""
        return self.setup.caption(self.protocol)

    def summary(self) -> dict[str, float]:
        """`first`, `last`, `average` and `drop`; and the last `base`, `new` and `harmonic`."""
        return summarise(self.sessions)

    def table(self) -> "pd.DataFrame":
        """A row for each session."""
        import pandas as pd

        return (
            pd.DataFrame(map(asdict, self.sessions)).set_index("session").dropna(axis=1, how="all")
        )

    def _spread(self) -> dict[str, dict[str, float]]:
        values = np.array([list(summarise(sessions).values()) for sessions in self.draws])
        mean, half = values.mean(0), metrics.half_interval(values)
        columns = {
            "mean": mean,
            "std": values.std(0, ddof=1),
            "low": mean - half,
            "high": mean + half,
        }
        return {
            name: {k: float(v[i]) for k, v in columns.items()} for i, name in enumerate(SUMMARY)
        }

    def spread(self) -> "pd.DataFrame":
        """Over the redrawn shots: mean, standard deviation, and the mean's 95% interval."""
        import pandas as pd

        if not self.draws:
            raise FscilError("This result has no redrawn shots. Evaluate with draws=20.")
        return pd.DataFrame(self._spread()).T

    def confusion(self, session: int | None = None) -> np.ndarray:
        """Counts of (true class, predicted class) in a session, by default the last."""
        if not self.predictions:
            raise FscilError("This recorded result has scores alone, and not each image's answer.")
        session = self.protocol.sessions if session is None else session
        classes = self.protocol.arriving(session).stop
        predictions = self.predictions[session]
        return metrics.confusion(self.labels[: len(predictions)], predictions, classes)

    def plot(self) -> "Figure":
        """Accuracy against the session, on all, base and new classes."""
        from fscil_lab.plots.sessions import accuracy_figure

        return accuracy_figure(self)

    def to_dict(self) -> dict[str, Any]:
        """What `result.json` and `evaluate --json` hold."""
        content = {
            "sessions": [asdict(session) for session in self.sessions],
            "last": self.last,
            "average": self.average,
            "drop": self.drop,
            "matrix": self.matrix,
            "forgetting": self.forgetting,
            "gacc": self.gacc,
            "setup": asdict(self.setup),
            "protocol": asdict(self.protocol),
            "class_names": self.classes,
        }
        if self.draws:
            content["draws"] = {
                "count": len(self.draws),
                "drawn_from": self.drawn_from,
                **self._spread(),
                "sessions": [[asdict(session) for session in draw] for draw in self.draws],
            }
        return content

    def save(self, folder: Path) -> None:
        """Write `result.json` and `predictions.safetensors`, as a run's folder has them."""
        arrays = {str(t): p for t, p in enumerate(self.predictions)} | {"labels": self.labels}
        tensors = {name: torch.from_numpy(array).int() for name, array in arrays.items()}
        storage.write_tensors(folder / "predictions.safetensors", "predictions", tensors)
        storage.write_json(folder / "result.json", "result", self.to_dict())

    @classmethod
    def load(cls, folder: Path) -> "Result":
        """Open what `save` wrote."""
        stored = storage.read_json(folder / "result.json", "result")
        tensors, _ = storage.read_tensors(folder / "predictions.safetensors", "predictions")
        with storage.reading(folder / "result.json", "result"):
            predictions = [tensors[str(t)].long().numpy() for t in range(len(stored["sessions"]))]
            labels = tensors["labels"].long().numpy()
            result = cls.from_dict(stored)
            matrix = metrics.session_matrix(result.protocol, labels, predictions)
            return replace(result, labels=labels, predictions=predictions, matrix=matrix)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Result":
        """The scores that `to_dict` gave, without each image's prediction."""
        draws = stored.get("draws", {"sessions": [], "drawn_from": 0})
        return cls(
            Setup(**stored["setup"]),
            Protocol(**stored["protocol"]),
            tuple(stored["class_names"]),
            [Session(**session) for session in stored["sessions"]],
            np.zeros(0, np.int64),
            [],
            [[Session(**session) for session in draw] for draw in draws["sessions"]],
            draws["drawn_from"],
            stored.get("matrix", []),
        )

    def _headline(self) -> str:
        line = f"Last {self.last:.2f}%, Average {self.average:.2f}%, Drop {self.drop:.2f} points."
        if self.matrix:
            line += f" Forgetting {self.forgetting:.2f} points, gAcc {self.gacc:.2f}%."
        if (weighted := self.sessions[-1].weighted) is not None:
            line += f" Last, weighted as the paper's test set is: {weighted:.2f}%."
        if self.draws:
            last = self._spread()["last"]
            line += (
                f" Last over {len(self.draws)} redraws from {self.drawn_from} images a class: "
                f"{last['mean']:.2f}% (95% interval {last['low']:.2f} to {last['high']:.2f}, "
                f"standard deviation {last['std']:.2f})."
            )
        return line

    def __repr__(self) -> str:
        table = self.table().reset_index().to_string(index=False, float_format="%.2f", na_rep="-")
        return f"{self.caption}\n{table}\n{self._headline()}"

    def _repr_html_(self) -> str:
        from fscil_lab.tables import plain_html

        table = self.table().to_html(float_format="{:.2f}".format, na_rep="–")
        return plain_html(f"<p>{escape(self.caption)}</p>{table}<p><b>{self._headline()}</b></p>")
