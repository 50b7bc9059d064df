"""A benchmark's real pictures, for panels that otherwise have only its features."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.images.cards import SIDE, data_uri, jpeg
from fscil_lab.images.source import AbsentImages, ArrayImages, Images
from fscil_lab.images.transform import TestTransform


def images_of(benchmark: Benchmark) -> Images | None:
    """Its images; for a recording's benchmark, the data set's if that is on this machine."""
    if not isinstance(benchmark.images, AbsentImages):
        return benchmark.images
    present = registry.available(benchmark.name)
    return registry.benchmark(registry.NAMED + benchmark.name).images if present else None


def small_pixels(images: Images, rows: np.ndarray) -> np.ndarray:
    """(N, side, side, 3). Enlarging is left to the browser."""
    side = min(SIDE, images.pixels.shape[1]) if isinstance(images, ArrayImages) else SIDE
    return images.read(rows, TestTransform(side, side, squash=False)).permute(0, 2, 3, 1).numpy()


def thumbnails(images: Images) -> Callable[[int], bytes]:
    """From a row to that image's JPEG, made once."""
    return lru_cache(4096)(lambda row: jpeg(Image.fromarray(small_pixels(images, np.r_[row])[0])))


def hover_layer(pixels: np.ndarray, places: np.ndarray) -> str:
    """Unseen spots to lay over a figure, each of which shows its picture under the pointer.

    Args:
        pixels: (N, side, side, 3), sent as one sheet of tiles.
        places: (panels, N, 2), as shares of the figure from its bottom left.
    """
    across = int(np.ceil(len(pixels) ** 0.5))
    tiles = np.resize(pixels, (across, across, *pixels.shape[1:])).swapaxes(1, 2)
    sheet = data_uri(jpeg(Image.fromarray(tiles.reshape(across * len(pixels[0]), -1, 3))))
    name = f"fl-spots-{abs(hash(sheet))}"
    spots = "".join(
        f'<i style="left:{x:.1%};bottom:{y:.1%};--x:{n % across};--y:{n // across}"></i>'
        for panel in places.tolist()
        for n, (x, y) in enumerate(panel)
    )
    return f"""<style>
        .{name} i {{position:absolute; width:8px; height:8px; margin:-4px}}
        .{name} i:hover::after {{content:""; position:absolute; left:-{SIDE // 2}px; top:14px;
            z-index:9; width:{SIDE}px; height:{SIDE}px; outline:2px solid; pointer-events:none;
            background:url({sheet}) calc(var(--x) * -{SIDE}px) calc(var(--y) * -{SIDE}px)
                / {across * SIDE}px}}
    </style><div class="{name}" style="position:absolute; inset:0">{spots}</div>"""
