"""Episodes: batches of a few classes with a few images each."""

import numpy as np

from fscil_lab.data.protocol import by_class


def draw_episodes(
    labels: np.ndarray, episodes: int, ways: int, images: int, generator: np.random.Generator
) -> np.ndarray:
    """(episodes, ways, images) positions. Fewer ways or images, if the data has no more.

    A class that is smaller than the usual one repeats some of its images.
    """
    members = by_class(np.arange(len(labels)), labels, labels.max() + 1)
    ways = min(ways, len(members))
    images = min(images, max(2, int(np.median([len(rows) for rows in members]))))
    return np.array(
        [
            [
                generator.choice(members[label], images, replace=len(members[label]) < images)
                for label in generator.choice(len(members), ways, replace=False)
            ]
            for _ in range(episodes)
        ]
    )
