"""A run: the folder that one training leaves behind."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fscil_lab import storage
from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.saved import restore_split
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.encoders import Encoder, file
from fscil_lab.encoders.backbones import Backbone, as_backbone
from fscil_lab.errors import FscilError, listing
from fscil_lab.evaluation.result import Result
from fscil_lab.heads import Head, as_head, head_named
from fscil_lab.images.files import FileImages
from fscil_lab.images.walk import image_files, wrapping_folders
from fscil_lab.methods import METHODS, Method, MethodLike, as_method
from fscil_lab.paths import PathLike
from fscil_lab.runs.records import RunRecord
from fscil_lab.runs.stages import seeded_network
from fscil_lab.snapshot import Snapshot
from fscil_lab.training.network import Network

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

RECORD, SPLIT, ENCODER, PARTS = "run.json", "split.json", "encoder.safetensors", "parts.safetensors"
CHECKPOINT, PREDICTIONS, RESULT = "checkpoint.safetensors", "predictions.safetensors", "result.json"
SESSIONS = "sessions.safetensors"
FINISHED = (RECORD, SPLIT, ENCODER, PARTS, SESSIONS, PREDICTIONS, RESULT)
FILES = (CHECKPOINT, *FINISHED)


def finished(folder: Path) -> bool:
    return (folder / RESULT).exists()  # it is written last


def _is_users(stored: Any) -> bool:
    """Whether a stored setting only names a network or a head of the user's own."""
    return isinstance(stored, dict) and stored.get("own") is True and "label" in stored


class Run:
    """One finished training: its encoder, its result, its settings and its loss curves.

    `fscil_lab.train` returns one, and `Run(folder)` opens one. A run stores no code, so what is
    your own must be passed again wherever it is needed. Its `result` never needs it.

    Args:
        folder: where it was stored.
        method: your own method, if it has its own head or changed its network. An instance also
            brings the network and the head that were passed to it.
        backbone: your own network, as a class or "file.py:Class".

    Attributes:
        reused: whether `train` found it stored, and so trained nothing.

    Example:
        >>> import fscil_lab as fl
        >>> run = fl.train("leaves", "baseline", "smoke", progress=False)
        >>> fl.Run(run.folder).result == run.result
        True
    """

    def __init__(
        self, folder: PathLike, method: MethodLike | None = None, backbone: Backbone | None = None
    ) -> None:
        self.folder, self.reused = Path(folder).expanduser(), False
        self.about = cast(RunRecord, storage.read_json(self.folder / RECORD, "run"))
        if not finished(self.folder):
            raise FscilError(
                f"The run in {self.folder} has not finished. Repeat its train command to resume it."
            )
        self._given = None if method is None else as_method(method)
        # The user's own networks and head, by their settings' names.
        passed = dict(self._given or ()).items()
        self._own = {key: value for key, value in passed if not isinstance(value, str)}
        if backbone is not None:
            self._own["backbone"] = as_backbone(backbone)

    @cached_property
    def encoder(self) -> Encoder:
        """The trained encoder. Refuses a network that no longer computes what it did."""
        weights, stored = storage.read_safetensors(self.folder / ENCODER, "encoder")
        if self._given is None or self.about["built_in"]:
            backbone = self._own.get("backbone")
        else:  # its `build` may change the network
            backbone = lambda: self._untrained().encoder.network  # noqa: E731
        encoder = file.restore(self.folder / ENCODER, weights, stored, backbone)
        if encoder.fingerprint() != self.about["encoder"]:
            raise FscilError(f"{self.folder / ENCODER} is not the encoder that this run trained.")
        return encoder

    @cached_property
    def result(self) -> Result:
        """Its scores with its own head, as they were measured when it finished."""
        return Result.load(self.folder).trained_as(self.about)

    @cached_property
    def split(self) -> dict[str, Any]:
        """The names and labels of the images that it trained and tested on."""
        return storage.read_json(self.folder / SPLIT, "split")

    @cached_property
    def benchmark(self) -> Benchmark:
        """The split that it was trained on, over the images where they then were."""
        dataset, data = (self.split["source"][key] for key in ("dataset", "data"))
        if self.split["name"] == "folder" and not Path(dataset).is_dir():
            raise FscilError(
                f"The run's photos are no longer in {dataset}. Say where they are now: "
                "fscil_lab.evaluate(run, FOLDER), or fscil-lab evaluate FOLDER --encoder RUN."
            )
        return self.benchmark_at(dataset, data)

    def benchmark_at(self, dataset: PathLike, data: PathLike | None = None) -> Benchmark:
        """The same split, over images that may have moved."""
        source = self.split["source"]
        reading = {key: source.get(key, False) for key in ("skip_broken", "look_alikes")}
        if self.split["name"] == "folder":  # its files are named, so no layout need be read
            files = image_files(root := Path(dataset).expanduser())
            prefix = wrapping_folders(files)
            ids = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
            return restore_split(self.split, FileImages(root / prefix, ids, reading["look_alikes"]))
        catalog = registry.open_catalog(dataset, data, Splitting(source["split_seed"], **reading))
        return restore_split(self.split, catalog.images, (catalog.train, catalog.test))

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of its method, as plain data."""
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
        """Each loss term against the epoch."""
        import pandas as pd

        return pd.DataFrame(self.about["curves"]).set_index("epoch")

    @property
    def head(self) -> Head:
        """The head of its result, where that is not its method's own."""
        stored = self.settings["head"]
        if not _is_users(stored):
            return head_named(stored)
        if "head" not in self._own:
            raise FscilError(
                f"The run in {self.folder} was scored with your own head, {stored['label']}. Pass "
                "that or another as head= (--head)."
            )
        return as_head(self._own["head"])

    @property
    def method(self) -> Method:
        """Its method, with the settings that it was trained with."""
        if self._given is None and not self.about["built_in"]:
            raise FscilError(
                f"The run in {self.folder} needs its method's code, {self.about['title']}. Pass "
                "--method file.py:Class, or Run(folder, method=Class); or choose a head."
            )
        if _is_users(self.settings["backbone"]) and "backbone" not in self._own:
            name = self.settings["backbone"]["label"]
            raise FscilError(
                f"The run in {self.folder} needs your own network, {name}. Pass --backbone "
                f"file.py:{name}, or Run(folder, backbone={name})."
            )
        method = METHODS[self.about["method"]]() if self._given is None else self._given
        # What JSON cannot hold comes from the instance; a teacher or a head may stay away.
        stored = {key: value for key, value in self.settings.items() if not _is_users(value)}
        own = {key: self._own[key] for key in self.settings.keys() - stored if key in self._own}
        return method.replace(**stored | own)

    def _untrained(self) -> Network:
        return seeded_network(self.method, self.split["protocol"]["base"], self.about["seed"])

    def network(self) -> Network:
        """The encoder with the method's other parts, such as its classifier, as trained."""
        network, (parts, _) = (
            self._untrained(),
            storage.read_tensors(self.folder / PARTS, "network"),
        )
        network.encoder, wanted = self.encoder, network.stored_state()
        # A part that is frozen and was not stored comes out of the run's seed as it did then.
        learnt = {name for name, p in network.named_parameters() if p.requires_grad} & set(wanted)
        misfits = [name for name in learnt if name not in parts]
        misfits += [
            name for name in parts if name in wanted and parts[name].shape != wanted[name].shape
        ]
        if misfits:
            raise FscilError(
                f"{self.folder / PARTS} does not fit the method {self.method.title}: "
                f"{listing(sorted(misfits), 5)}."
            )
        network.load_state_dict(parts, strict=False)
        return network.eval()

    def later_sessions(self) -> dict[str, Any]:
        """The weights that its later sessions trained, unless its method's code has changed."""
        kind = type(self.method)
        same_code = self.about["built_in"] or Snapshot.of(kind).identity == self.about["code"]
        if not (same_code and (self.folder / SESSIONS).exists()):  # release 0.1.0 stored none
            return {}
        return storage.read_tensors(self.folder / SESSIONS, "network")[0]

    def plot(self) -> "Figure":
        """The loss curves, an earlier stage's included."""
        from fscil_lab.plots.losses import run_figure

        return run_figure(self.about)

    def __repr__(self) -> str:
        return (
            f"{'Reused run' if self.reused else 'Run'} of {self.about['title']} on "
            f"{self.about['data']} ({self.about['preset']}, seed {self.about['seed']}): "
            f"{self.seconds:.0f} s of training; "
            f"Last {self.result.last:.2f}%, Average {self.result.average:.2f}%"
        )
