"""Episodes: batches of a few classes with a few images each."""

import numpy as np

from fscil_lab.datasets.protocol import by_class
from fscil_lab.errors import FscilError

MOST_DRAWS = 10**7


def episode_shape(labels: np.ndarray, ways: int, images: int) -> tuple[int, int]:
    """`ways` and `images`, cut down to the classes that there are and to their usual size."""
    sizes = np.bincount(labels)
    return min(ways, len(sizes)), min(images, max(2, int(np.median(sizes))))


def draw_episodes(
    labels: np.ndarray, episodes: int, ways: int, images: int, generator: np.random.Generator
) -> np.ndarray:
    """(episodes, ways, images) positions. A class that is too small repeats some of its images."""
    members = by_class(np.arange(len(labels)), labels, labels.max() + 1)
    ways, images = episode_shape(labels, ways, images)
    if episodes * ways * images > MOST_DRAWS:
        raise FscilError(
            f"An epoch's episodes may draw {MOST_DRAWS:,} images, not {episodes * ways * images:,}."
        )
    return np.array(
        [
            [
                generator.choice(members[label], images, replace=len(members[label]) < images)
                for label in generator.choice(len(members), ways, replace=False)
            ]
            for _ in range(episodes)
        ]
    )
