"""A run: the folder that one training leaves behind."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fscil_lab import storage
from fscil_lab.data import registry
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.data.saved import restore_split
from fscil_lab.data.splitting import Splitting
from fscil_lab.encoders import Encoder
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.result import Result
from fscil_lab.methods import METHODS, as_method
from fscil_lab.methods.method import Method
from fscil_lab.paths import PathLike
from fscil_lab.training.recipe import Network
from fscil_lab.training.trainer import seeded

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

RECORD, SPLIT, ENCODER, PARTS = "run.json", "split.json", "encoder.safetensors", "parts.safetensors"
CHECKPOINT, PREDICTIONS, RESULT = "checkpoint.safetensors", "predictions.safetensors", "result.json"
FILES = (RECORD, SPLIT, ENCODER, PARTS, CHECKPOINT, PREDICTIONS, RESULT)


def finished(folder: Path) -> bool:
    return (folder / RESULT).exists()  # it is written last


class Run:
    """`fscil_lab.train` returns one, and `fscil_lab.Run(folder)` opens one.

    A run stores no code. If its method is your own and has its own head, pass it as `method`.
    """

    def __init__(self, folder: PathLike, method: Method | type[Method] | str | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self.about: dict[str, Any] = storage.read_json(self.folder / RECORD, "run")
        if not finished(self.folder):
            raise FscilError(
                f"The run in {self.folder} has not finished. Repeat its train command to resume it."
            )
        self._method_class = None if method is None else type(as_method(method))

    @cached_property
    def encoder(self) -> Encoder:
        encoder = Encoder.load(self.folder / ENCODER)
        if encoder.fingerprint() != self.about["encoder"]:
            raise FscilError(f"{self.folder / ENCODER} is not the encoder that this run trained.")
        return encoder

    @cached_property
    def result(self) -> Result:
        return Result.load(self.folder)

    @cached_property
    def split(self) -> dict[str, Any]:
        return storage.read_json(self.folder / SPLIT, "split")

    @cached_property
    def benchmark(self) -> Benchmark:
        """The split that it was trained on, over the images where they then were."""
        source = self.split["source"]
        return self.benchmark_at(source["dataset"], source["data"])

    def benchmark_at(self, dataset: PathLike, data: PathLike | None) -> Benchmark:
        """The same split, over images that may have moved."""
        splitting = Splitting(self.split["source"]["split_seed"])
        return restore_split(self.split, registry.open_catalog(dataset, data, splitting).images)

    @property
    def settings(self) -> dict[str, Any]:
        return self.about["settings"]

    @property
    def seconds(self) -> float:
        """Spent in training session 0; compilation and an earlier stage aside."""
        return self.about["seconds"]

    @property
    def parameters(self) -> int:
        """How many were trained."""
        return self.about["parameters"]

    @property
    def curves(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.about["curves"]).set_index("epoch")

    @property
    def method(self) -> Method:
        kind = self._method_class or (
            METHODS[self.about["method"]] if self.about["built_in"] else None
        )
        if kind is None:
            raise FscilError(
                f"The run in {self.folder} needs its method's code, {self.about['title']}. Pass "
                "--method file.py:Class, or Run(folder, method=Class); or choose a head."
            )
        return kind(**self.settings)

    def network(self) -> Network:
        """The encoder with the trained parts that its method keeps, such as CEC's attention."""
        with seeded(0):
            network = self.method.build(self.encoder, self.split["protocol"]["base"], None)
        parts, _ = storage.read_tensors(self.folder / PARTS, "network")
        if {n: t.shape for n, t in self.method.kept_state(network).items()} != {
            n: t.shape for n, t in parts.items()
        }:
            raise FscilError(f"{self.folder / PARTS} does not fit the method {self.method.title}.")
        network.load_state_dict(parts, strict=False)
        return network.eval()

    def plot(self) -> "Figure":
        """The loss curves, an earlier stage's included."""
        from fscil_lab.plots.losses import run_figure

        return run_figure(self.about)

    def __repr__(self) -> str:
        return (
            f"Run of {self.about['title']} on {self.about['data']} ({self.about['preset']}, seed "
            f"{self.about['seed']}): {self.seconds:.0f} s of training; "
            f"Last {self.result.last:.2f}%, Average {self.result.average:.2f}%"
        )
