"""The record of a run so far: every step's loss terms, and the time spent."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fscil_lab.errors import FscilError


@dataclass
class Log:
    title: str
    epochs: int
    steps_per_epoch: int
    run: str = ""
    """The name of the run's folder."""
    session: int = 0
    """−1 in a stage that comes before session 0, such as a teacher's."""
    names: list[str] = field(default_factory=list)
    values: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """(steps, len(names)); rows from `done` on are still to come."""
    done: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    """Since the last resume, and not part of `seconds`."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def extend(self, names: list[str], rows: list[Tensor]) -> None:
        """Add some steps' values. This waits for the device, so it is not called every step."""
        new = pad_sequence(rows, batch_first=True).float().cpu().numpy()
        if not np.isfinite(new).all():
            step, term = np.argwhere(~np.isfinite(new))[0]
            raise FscilError(
                f"The loss term {names[term]!r} became {new[step, term]} in epoch "
                f"{(self.done + step) // self.steps_per_epoch + 1}, so training stopped and no "
                "score was written. Try a lower learning rate or smaller loss weights."
            )
        if len(names) > len(self.names):
            wider = (0, self.steps - len(self.values)), (0, len(names) - len(self.names))
            self.names, self.values = list(names), np.pad(self.values, wider)
        self.values[self.done : self.done + len(new)] = new
        self.done += len(new)

    def latest(self) -> dict[str, float]:
        """Each term's mean over the last 20 steps."""
        recent = self.values[max(0, self.done - 20) : self.done]
        return dict(zip(self.names, recent.mean(0).tolist(), strict=True))

    def curves(self, points: int = 200) -> dict[str, list[float]]:
        """`epoch` and each term, averaged down to at most `points` values."""
        if not self.done:
            return {"epoch": []}
        starts = np.arange(0, self.done, -(-self.steps // points))
        ends = np.append(starts[1:], self.done)
        sums = np.add.reduceat(self.values[: self.done].astype(float), starts)
        means = (sums / (ends - starts)[:, None]).round(5).T.tolist()
        epochs = (ends / self.steps_per_epoch).round(4).tolist()
        return {"epoch": epochs} | dict(zip(self.names, means, strict=True))
