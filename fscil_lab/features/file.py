"""Features that other code extracted, in place of an encoder."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.encoders.encoder import NOT_STATED, History
from fscil_lab.encoders.stand_in import StandIn
from fscil_lab.errors import FscilError
from fscil_lab.features.features import Features
from fscil_lab.paths import PathLike

SUFFIXES = (".npz", ".npy")
HOW_TO_SAVE = "Save both with numpy.savez(path, train=..., test=...)."


@dataclass(frozen=True)
class FeatureFile:
    """An .npz file of features that you extracted yourself. It goes wherever a model does.

    Its arrays `train` and `test` are (N, d), or (N, M, d) for M rotations, and follow the data
    set's own order: `benchmark.image_names("train")` lists it. If it also has `train_labels` and
    `test_labels`, they are checked against that order. A bare path will do in place of this class,
    which is there to say where the features came from.

    Args:
        path: the file.
        name: in tables and figures. By default the file's.
        pretraining: "none", "ImageNet" or other words. Results are ranked only among those with
            the same pretraining.
        backbone: the network's name, such as "resnet20".
    """

    path: PathLike
    name: str | None = None
    pretraining: str = NOT_STATED
    backbone: str = NOT_STATED

    def features(self, benchmark: Benchmark) -> Features:
        """Its features of a benchmark. Refuses a file that cannot be that data set's."""
        return FileFeatures(self, benchmark)

    def refusal(self) -> FscilError:
        """The error for what needs more than features."""
        return FscilError(f"This needs a network and images, and {self.path} holds only features.")


class FileFeatures(Features):
    origin = "a feature file"

    def __init__(self, file: FeatureFile, benchmark: Benchmark) -> None:
        path = Path(file.path).expanduser()
        arrays = _read(path)
        parts = zip(("train", "test"), benchmark.source_rows, strict=True)
        train, test = (_checked(path, arrays, part, rows, benchmark) for part, rows in parts)
        if train.shape[1:] != test.shape[1:]:
            raise FscilError(f"{path} has train features {train.shape} but test ones {test.shape}.")
        history = History(file.name or path.stem, file.pretraining, "imported")
        encoder = StandIn(file.refusal(), file.backbone, history, train.shape[1:])
        super().__init__(encoder, benchmark)
        self.source = file
        for rows, values in zip(benchmark.source_rows, (train, test), strict=True):
            self._put(rows, torch.from_numpy(values))


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise FscilError(f"The feature file {path} is missing.")
    if path.suffix.lower() == ".npy":
        raise FscilError(f"{path} holds one array, and a feature file has two. {HOW_TO_SAVE}")
    wanted = ("train", "test", "train_labels", "test_labels")
    try:
        with np.load(path, allow_pickle=False) as file:
            if not {"train", "test"} <= set(file):
                raise FscilError(f"{path} has the arrays {', '.join(file)}. {HOW_TO_SAVE}")
            return {name: file[name] for name in wanted if name in file}
    except FscilError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise FscilError(f"{path} is not an .npz file of numbers ({error}).") from None


def _checked(
    path: Path, arrays: dict[str, np.ndarray], part: str, rows: np.ndarray, benchmark: Benchmark
) -> np.ndarray:
    """(N, M, d) in float32."""
    values, where = arrays[part], f"The array {part!r} in {path}"
    if values.ndim not in (2, 3) or values.dtype.kind not in "fiu" or len(values) != len(rows):
        raise FscilError(
            f"{where} is {values.dtype} of shape {values.shape}. {benchmark.title} needs "
            f"numbers of shape ({len(rows)}, d), in the order of benchmark.image_names({part!r})."
        )
    values = values.astype(np.float32).reshape(len(rows), -1, values.shape[-1])
    if len(bad := np.flatnonzero(~np.isfinite(values).all((1, 2)))):
        raise FscilError(f"{where} has NaN or infinity in {len(bad)} rows, first in row {bad[0]}.")
    if (labels := arrays.get(f"{part}_labels")) is not None:
        # The file may number its classes in any way, as long as it groups the rows as we do.
        used = benchmark.labels[rows] < len(benchmark.classes)
        ours = benchmark.labels[rows][used].tolist()
        theirs = labels[used].tolist() if labels.shape == rows.shape else []
        if not len(set(zip(ours, theirs, strict=False))) == len(set(ours)) == len(set(theirs)):
            raise FscilError(
                f"{where} is in another order than {benchmark.title}, going by its labels. Follow "
                f"benchmark.image_names({part!r})."
            )
    return values
