"""Recognising a picture after it was saved again, resized or converted.

A signature is three of ImageHash's perceptual hashes and the mean colour. No one hash will do:
the frequency hash is noise on a smooth picture, and the brightness hash is alike for all centred
objects. docs/datasets.md has how well the limits below separate copies from other photos.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

BYTES = 48  # 8 + 18 + 18 of hashes, and then the mean grey, red, green and blue
MOST_BITS = 32  # in which copies differ, with the first hash counted twice
MOST_GREY, MOST_COLOUR = 2, 5  # levels by which their means differ
BLOCK = 256


def signature(image: Image.Image) -> bytes:
    import imagehash

    # First to about 96 px, by one whole factor for both edges, which Pillow has fast code for.
    factor = max(1, (min(image.size) + 24) // 96)
    box = (0, 0, image.width / factor, image.height / factor)
    small = image.reduce(factor).resize((32, 32), Image.Resampling.BOX, box)
    grey = small.convert("L")
    hashes = imagehash.phash(grey), imagehash.dhash(grey, 12), imagehash.average_hash(grey, 12)
    bits = np.packbits(np.concatenate([each.hash.ravel() for each in hashes]))
    return bits.tobytes() + grey.reduce(32).tobytes() + small.reduce(32).tobytes()


def exact_signature(digest: int) -> bytes:
    """One that only the very same pixels share, for data whose distinct photos look alike."""
    return hashlib.shake_128(str(digest).encode()).digest(BYTES)


def _candidates(these: np.ndarray, those: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs whose first hashes are near, among those of nearly one grey; a block at a time."""
    ours, theirs = (np.argsort(each[:, 44], kind="stable") for each in (these, those))
    first = np.ascontiguousarray(these[:, :8]).view(np.uint64)
    others, greys = np.ascontiguousarray(those[theirs, :8]).view(np.uint64).T, those[theirs, 44]
    for start in range(0, len(ours), BLOCK):
        rows = ours[start : start + BLOCK]
        darkest, lightest = these[rows[[0, -1]], 44].tolist()
        low, high = np.searchsorted(greys, [darkest - MOST_GREY, lightest + MOST_GREY + 1])
        near = np.bitwise_count(first[rows] ^ others[:, low:high]) <= MOST_BITS // 2
        i, j = np.divmod(np.flatnonzero(near), high - low)  # np.nonzero is slow in two dimensions
        yield rows[i], theirs[low + j]


def copies(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """(pairs, 2) positions in two sets of signatures, (N, 48) uint8, that show the same picture."""
    found = [np.zeros((0, 2), np.int64)]
    for i, j in _candidates(these, those):
        bits = np.bitwise_count(these[i, :44] ^ those[j, :44]).astype(int)
        means = np.stack([these[i, 44:], those[j, 44:]]).astype(int)
        apart = abs(means[0] - means[1])
        one_is_grey = (np.ptp(means, axis=2) <= 1).any(0)
        same = (bits.sum(1) + bits[:, :8].sum(1) <= MOST_BITS) & (apart[:, 0] <= MOST_GREY)
        same &= one_is_grey | (apart.max(1) <= MOST_COLOUR)
        found.append(np.stack([i[same], j[same]], 1))
    return np.concatenate(found)
