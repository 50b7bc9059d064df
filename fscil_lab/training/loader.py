"""Augmented batches, made on the device many at a time."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fscil_lab.errors import FscilError
from fscil_lab.images.source import Images

if TYPE_CHECKING:
    from fscil_lab.methods.method import Method

# Pixels augmented in one go, as a GPU wants few launches. The random draws depend on it, so it is
# the same on every device.
CHUNK_PIXELS = 2**22
MOST_STEPS = 10**8  # ImageNet for 1,000 epochs takes 5 million


class Loader:
    """Step s of a run gets the same batch whenever it is asked for, so resuming needs no state."""

    def __init__(
        self,
        method: "Method",
        images: Images,
        rows: np.ndarray,
        labels: np.ndarray,
        seed: int,
        device: torch.device,
    ) -> None:
        self.method, self.labels, self.seed, self.device = method, labels, seed, device
        order = self._order(0)
        self.steps_per_epoch, self.batch_size = len(order), len(order[0])
        pixels_a_step = self.batch_size * max(method.stored_size, method.image_size) ** 2
        method.check_step(self.batch_size)
        if (steps := method.epochs * len(order)) > MOST_STEPS:
            raise FscilError(
                f"These settings take {steps:,} steps, and the limit is {MOST_STEPS:,}."
            )
        pixels, self.aspects, self.slots = images.squares(rows, method.stored_size)
        self.pixels = torch.from_numpy(pixels)
        if device.type == "cuda" and pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self.pixels = self.pixels.to(device)
        self.chunk = max(1, CHUNK_PIXELS // pixels_a_step)
        self._checked = False

    def _order(self, epoch: int) -> Sequence[np.ndarray]:
        return self.method.batches(self.labels, np.random.default_rng([self.seed, 0, epoch]))

    def epoch(self, epoch: int, first: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """(views, labels) of each step of an epoch, from step `first` on."""
        order, method = self._order(epoch), self.method
        if method.size_schedule:
            method = method.model_copy(update={"image_size": method.image_size_in(epoch)})
        for start in range(first - first % self.chunk, len(order), self.chunk):
            steps = order[start : start + self.chunk]
            positions, sizes = np.concatenate(steps), list(map(len, steps))
            slots = torch.from_numpy(self.slots[positions]).to(self.pixels.device)
            images = self.pixels.index_select(0, slots).to(self.device).permute(0, 3, 1, 2)
            generator = np.random.default_rng([self.seed, 1, epoch, start])
            views = method.draw_views(images, self.aspects[positions], generator)
            if not self._checked:
                check_views(views, images)
                self._checked = True
            labels = torch.from_numpy(self.labels[positions]).to(self.device)
            batches = zip(views.split(sizes), labels.split(sizes), strict=True)
            yield from list(batches)[max(0, first - start) :]


def check_views(views: Any, images: Tensor) -> None:
    """The encoder does the normalising, so views from 0 to 1 would all be black to it."""
    shape = tuple(views.shape) if isinstance(views, Tensor) else ()
    if len(shape) < 5 or (shape[0], shape[-3]) != (len(images), 3):
        raise FscilError(
            f"draw_views must return a tensor (N, V, 3, H, W) for its N = {len(images)} images, "
            f"not {shape or type(views).__name__}."
        )
    low, high = float(views.min()), float(views.max())
    if not (low > -255 and float(images.max()) / 16 <= high < 2 * 255):
        raise FscilError(
            f"Views must be pixels from 0 to 255, and these are {views.dtype} from {low:.2f} to "
            f"{high:.2f}. Leave out ToTensor and Normalize: the encoder normalises them itself."
        )
