"""A callback that also writes each step's loss terms for TensorBoard."""

from pathlib import Path
from typing import Any

from fscil_lab.errors import FscilError
from fscil_lab.paths import PathLike
from fscil_lab.training.callbacks import ProgressBar
from fscil_lab.training.log import Log


class TensorBoard(ProgressBar):
    """Pass it as `progress=`, and run `tensorboard --logdir FOLDER`. It needs the extra.

    Args:
        folder: gets a folder for each run, in which each stage has its own curves.
    """

    def __init__(self, folder: PathLike) -> None:
        super().__init__()
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise FscilError("Install fscil-lab with its `tensorboard` extra.") from None
        self.folder, self._open = Path(folder).expanduser(), SummaryWriter
        self._writer: Any = None
        self._written = 0

    def update(self, log: Log) -> None:
        super().update(log)
        if self._writer is None:  # it replaces what a stopped attempt at this stage wrote
            stage = "first stage" if log.session < 0 else f"session {log.session}"
            folder = self.folder / log.run / stage
            self._writer, self._written = self._open(str(folder), purge_step=0), 0
        for step in range(self._written, log.done):
            for name, value in zip(log.names, log.values[step], strict=True):
                self._writer.add_scalar(name, value, step)
        self._written = log.done

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None
