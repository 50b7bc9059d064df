"""Augmented batches, made on the device many at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fscil_lab.data.images import Images
from fscil_lab.training.recipe import Recipe

# Source pixels augmented in one go: a CPU wants them in its cache, a GPU wants few launches.
CHUNK_PIXELS = {"cpu": 2**20, "mps": 2**23, "cuda": 2**25}


class Feed:
    """Step s of a run gets the same batch whenever it is asked for, so resuming needs no state."""

    def __init__(
        self,
        recipe: Recipe,
        images: Images,
        rows: np.ndarray,
        labels: np.ndarray,
        seed: int,
        device: torch.device,
    ) -> None:
        self.recipe, self.labels, self.seed, self.device = recipe, labels, seed, device
        pixels, self.aspects = images.squares(rows, recipe.stored_size)
        self.pixels = torch.from_numpy(pixels)
        if device.type == "cuda" and pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self.pixels = self.pixels.to(device)
        self.steps_per_epoch, self.batch_size = self._order(0).shape
        pixels_a_step = self.batch_size * recipe.stored_size**2
        self.chunk = max(1, CHUNK_PIXELS[device.type] // pixels_a_step)

    def _order(self, epoch: int) -> np.ndarray:
        return self.recipe.batches(self.labels, np.random.default_rng([self.seed, 0, epoch]))

    def epoch(self, epoch: int, first: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """(views, labels) of each step of an epoch, from step `first` on."""
        order = self._order(epoch)
        for start in range(first - first % self.chunk, len(order), self.chunk):
            positions = order[start : start + self.chunk].ravel()
            images = self.pixels.index_select(0, torch.from_numpy(positions).to(self.pixels.device))
            views = self.recipe.draw_views(
                images.to(self.device).permute(0, 3, 1, 2),
                self.aspects[positions],
                np.random.default_rng([self.seed, 1, epoch, start]),
            )
            labels = torch.from_numpy(self.labels[positions]).to(self.device)
            batches = zip(views.split(self.batch_size), labels.split(self.batch_size), strict=True)
            yield from list(batches)[max(0, first - start) :]
