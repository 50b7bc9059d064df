"""Pictures of the data: samples, the protocol, and what augmentation does."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from torch import Tensor

from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.datasets.protocol import by_class
from fscil_lab.datasets.registry import BenchmarkLike, as_benchmark
from fscil_lab.features.base_classes import joined
from fscil_lab.images.transform import TestTransform
from fscil_lab.methods import MethodLike, as_method
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.runs.models import Source, features_of

THUMBNAIL = TestTransform(96, 96, squash=False)


def mosaic(images: Tensor, gap: int = 3) -> np.ndarray:
    """uint8 (rows, columns, 3, S, S) -> one (H, W, 3) picture. One imshow is quicker than many."""
    padded = np.pad(images.numpy(), [(0, 0)] * 3 + [(0, gap)] * 2, constant_values=255)
    rows, columns, _, side, _ = padded.shape
    return padded.transpose(0, 3, 1, 4, 2).reshape(rows * side, columns * side, 3)


def show_grid(ax: Axes, images: Tensor, columns: Sequence[str], rows: Sequence[str] = ()) -> None:
    """Cell (r, c) is centred on x = c, y = r."""
    height, width = images.shape[:2]
    gap = max(1, images.shape[-1] // 32)
    ax.imshow(mosaic(images, gap), extent=(-0.5, width - 0.5, height - 0.5, -0.5))
    style.bare([ax])
    slanted: dict = {"rotation": 30, "ha": "left"} if max(map(len, columns), default=0) > 12 else {}
    ax.xaxis.tick_top()
    ax.set_xticks(
        range(len(columns)), [style.shorten(name) for name in columns], fontsize=8, **slanted
    )
    ax.set_yticks(range(len(rows)), rows, fontsize=8)
    ax.tick_params(length=0)


def thumbnails(benchmark: Benchmark, rows: np.ndarray) -> Tensor:
    return benchmark.images.read(rows.ravel(), THUMBNAIL).unflatten(0, rows.shape)


def sample_rows(benchmark: Benchmark, labels: Sequence[int], count: int) -> np.ndarray:
    """(count, classes): each class's first training images, which for a new class are its shots."""
    training = np.concatenate([benchmark.base, benchmark.pool])
    members = by_class(training, benchmark.labels, benchmark.protocol.classes)
    return np.stack([np.resize(members[label], count) for label in labels], 1)


@styled
def samples_figure(benchmark: BenchmarkLike, session: int = 0, classes: int = 10) -> Sheet:
    """Training images of the classes that a session brings: in later sessions, the very shots."""
    benchmark = as_benchmark(benchmark)
    labels = benchmark.protocol.arriving(session)[:classes]
    if session:
        rows = benchmark.train_rows(session).reshape(benchmark.protocol.ways, -1)[:classes, :5].T
    else:
        rows = sample_rows(benchmark, labels, 3)
    figure = Sheet(max(5.5, 0.95 * len(labels)), 0.9 * len(rows) + 1)
    show_grid(
        figure.subplots(),
        thumbnails(benchmark, rows),
        [style.class_names(benchmark)[c] for c in labels],
    )
    figure.suptitle(f"Session {session}: " + ("the shots" if session else "some base classes"))
    figure.caption(f"Training images of {benchmark.title}.")
    figure.about["samples"] = [benchmark.images.ids[row] for row in rows.ravel()]
    return figure


@styled
def views_figure(
    benchmark: BenchmarkLike, method: MethodLike, preset: str = "paper", seed: int = 0
) -> Sheet:
    """What a method's training step sees of four images."""
    benchmark = as_benchmark(benchmark)
    method = as_method(method).resolve(preset, benchmark.name)
    rows = sample_rows(benchmark, range(min(4, benchmark.protocol.base)), 1)[0]
    pixels, aspects, slots = benchmark.images.squares(rows, method.stored_size)
    images = torch.from_numpy(np.array(pixels[slots])).permute(0, 3, 1, 2)
    views = method.draw_views(images, aspects, np.random.default_rng(seed))
    copies = views[0, 0].numel() // views.shape[-3:].numel()
    names = [f"{360 * m // copies}°" if copies <= 4 else f"copy {m + 1}" for m in range(copies)]
    columns = [f"view {v + 1}, {name}" for v in range(views.shape[1]) for name in names]
    original = TestTransform(method.image_size, method.image_size).batch(images)[:, None]
    figure = Sheet(max(6, 1.05 * len(columns) + 2), 4.7)
    names = [style.shorten(style.class_names(benchmark)[label]) for label in benchmark.labels[rows]]
    grid = torch.cat([original, views.flatten(1, -4)], 1)
    show_grid(figure.subplots(), grid, ["image", *columns], names)
    figure.caption(f"{method.title}'s views of {benchmark.title}, {preset} preset, seed {seed}.")
    return figure


@styled
def protocol_figure(benchmark: BenchmarkLike) -> Sheet:
    """Which classes each session trains on, and which it is tested on."""
    benchmark = as_benchmark(benchmark)
    protocol, figure = benchmark.protocol, Sheet(9, 3.6)
    ax, counts = figure.subplots(), benchmark.table()
    for session, (_, trained, _, tested) in enumerate(counts.to_numpy()):
        new = protocol.arriving(session)
        old = ax.barh(session, new.start, color="#d9d9d9")
        arriving = ax.barh(
            session, len(new), left=new.start, color=style.ORANGE if session else style.BLUE
        )
        ax.text(
            new.stop,
            session,
            f"  {trained:,} to learn from, {tested:,} to test",
            va="center",
            fontsize=8,
        )
    labels = ["base classes, trained on", "new classes, trained on", "tested only: images gone"]
    ax.legend(
        [ax.containers[1], arriving, old],
        labels,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
    )
    ax.set(
        xlabel="classes",
        ylabel="session",
        xlim=(0, 1.4 * protocol.classes),
        yticks=counts.index[:: 1 + len(counts) // 13],
    )
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= protocol.classes])
    ax.invert_yaxis()
    figure.caption(f"Image counts of {benchmark!r}.")
    return figure


@styled
def look_alikes_figure(features: Source) -> Sheet:
    """Why fine-grained classes are hard: the two most and the two least alike base classes."""
    features = features_of(features)
    benchmark, means = features.benchmark, features.base.joined_means
    cosines = torch.cosine_similarity(means[:, None], means, -1)
    pairs = torch.triu_indices(len(means), len(means), 1)
    values = cosines[pairs[0], pairs[1]]
    figure = Sheet(10, 2.7)
    titles = {
        "Ordinary: the two least alike classes": values.argmin(),
        "Ultra-fine-grained: the two most alike": values.argmax(),
    }
    figure.about["samples"] = []
    for ax, (title, pair) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        labels = pairs[:, pair].tolist()
        rows = sample_rows(benchmark, labels, 5).T
        show_grid(
            ax,
            thumbnails(benchmark, rows),
            [],
            [style.shorten(style.class_names(benchmark)[c], 16) for c in labels],
        )
        ax.set_title(f"{title} (cosine {values[pair]:.2f})")
        unit = joined(features[rows])
        twins = divmod(int((unit[0] @ unit[1].T).argmax()), 5)
        for y, x in enumerate(twins):
            ax.add_patch(
                Rectangle((x - 0.48, y - 0.48), 0.93, 0.93, fill=False, ec=style.ORANGE, lw=2.5)
            )
        figure.about["samples"] += [benchmark.images.ids[row] for row in rows.ravel()]
    history = features.encoder.history
    figure.caption(
        f"Training images of {benchmark.title}, a row for each class, picked by the features of "
        f"{history.name} ({history.scale}). Frames mark the most alike images of the two rows."
    )
    return figure


@styled
def gallery_figure(benchmarks: Sequence[Benchmark], note: str = "", classes: int = 10) -> Sheet:
    """One image of each of the first classes, a row for each data set."""
    figure = Sheet(10, 1.45 * len(benchmarks) + 0.5)
    figure.about["samples"] = {}
    for ax, benchmark in zip(
        figure.subplots(len(benchmarks), squeeze=False)[:, 0], benchmarks, strict=True
    ):
        rows = sample_rows(benchmark, range(min(classes, len(benchmark.classes))), 1)
        names = [style.shorten(name, 12) for name in style.class_names(benchmark)[:classes]]
        show_grid(ax, thumbnails(benchmark, rows), names, [benchmark.title.replace(" (", "\n(")])
        figure.about["samples"][benchmark.name] = [benchmark.images.ids[row] for row in rows[0]]
    figure.caption(f"One training image of each class. {note}")
    return figure
