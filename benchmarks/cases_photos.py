"""Folders of photos: loading them, learning from them, and predicting."""

from functools import partial

from measure import Case, once, photo_folder, python, scratch, typical

import fscil_lab as fl

TWELVE_MEGAPIXELS = (4000, 3000)
DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def cached_epoch(count: int, size: tuple[int, int] = (500, 375)) -> float:
    """Every image once, as the float32 batch that enters the network. The cache is made first."""
    import torch

    from fscil_lab.methods.building import build_encoder
    from fscil_lab.training.loader import Loader

    benchmark, method = (
        fl.benchmark(photo_folder(count, size)),
        fl.SSFE().resolve("paper", "folder"),
    )
    rows, encoder = benchmark.used_rows(), build_encoder(method)
    loader = Loader(method, benchmark.images, rows, benchmark.labels[rows], 0, torch.device("cpu"))
    return typical(lambda: sum(len(encoder.normalise(v[:, 0])) for v, _ in loader.epoch(0)), 1)


def loader_epoch(count: int, size: tuple[int, int] = (500, 375)) -> float:
    import conventional

    return once(conventional.folder_epoch(photo_folder(count, size)))


def open_folder(count: int, again: bool) -> float:
    folder, benchmark = photo_folder(count), fl.benchmark
    return typical(lambda: benchmark(folder), 1, warm_up=int(again))


def taught(encoder: str = "dinov2-small"):
    model = fl.Classifier(encoder)
    model.learn(photo_folder(20))
    return model


def predict(count: int, size: tuple[int, int], encoder: str = "dinov2-small") -> float:
    model, folder = taught(encoder), photo_folder(count, size)
    return once(lambda: model.predict(folder))


def timm_loop(count: int, size: tuple[int, int]) -> float:
    import conventional

    predictor = conventional.timm_predictor(DINOV2, 10)
    predictor(sorted(photo_folder(20).glob("*/*")))  # as warm as ours is after learning
    paths = sorted(photo_folder(count, size).glob("*/*"))
    return once(lambda: predictor(paths))


def learn() -> float:
    model, folder = fl.Classifier(), photo_folder(50)
    return once(lambda: model.learn(folder))


def add_to_thousand() -> float:
    """Learning and saving, with the encoding of the five photos swapped for stored features."""
    import torch
    from PIL import Image

    from fscil_lab.features.extract import Embedder

    Embedder.__call__ = lambda self, pixels, _: torch.randn(len(pixels), 1, self.encoder.width)
    model, numbers = fl.Classifier(), iter(range(10**6))

    def photos() -> list:
        return [Image.new("RGB", (8, 8), next(numbers)) for _ in range(5)]

    model.learn({f"class {index}": photos() for index in range(1000)})

    def work() -> None:
        model.learn(photos(), f"new {next(numbers)}")
        model.save(scratch("m"))
        model.predict(photos()[0])  # which fits and calibrates the head again

    return typical(work)


def command(learning: bool) -> float:
    run = partial(python, "-m", "fscil_lab")
    seconds = once(run("learn", scratch("model"), photo_folder(50)))
    return seconds if learning else once(run("predict", scratch("model"), photo_folder(20)))


def teach_panel() -> float:
    panel = fl.widgets.Teach(taught(), photo_folder(20))
    return typical(lambda: panel.photo.set_trait("value", panel.photo.value + 1))


def against_timm(about: str, *inputs: object) -> Case:
    return Case(about, partial(predict, *inputs), partial(timm_loop, *inputs))


CASES = {
    **{
        f"epoch-data-{count}": Case(
            f"an epoch's data at 224 px, {count} JPEGs of 500×375",
            partial(cached_epoch, count),
            partial(loader_epoch, count),
        )
        for count in (2000, 20000)
    },
    "epoch-data-small": Case(
        "the same for 2000 of 256×256, as PlantVillage's",
        partial(cached_epoch, 2000, (256, 256)),
        partial(loader_epoch, 2000, (256, 256)),
    ),
    "folder-2000": Case("checking and splitting 2,000 photos", partial(open_folder, 2000, False)),
    "folder-20000": Case("the same for 20,000", partial(open_folder, 20000, False)),
    "folder-20000-again": Case("opening those again", partial(open_folder, 20000, True)),
    "learn-50": Case("DINOv2-small learns 50 photos", learn),
    "learn-1001st-class": Case(
        "adding a class, saving and refitting, beyond encoding", add_to_thousand
    ),
    "predict-200": against_timm("DINOv2-small predicts 200 photos", 200, (500, 375)),
    "predict-2000": Case("the same for 2,000", partial(predict, 2000, (500, 375))),
    "predict-12mp": against_timm("the same for 48 of 12 megapixels", 48, TWELVE_MEGAPIXELS),
    "cli-learn": Case("fscil-lab learn, 50 photos", partial(command, True)),
    "cli-predict": Case("fscil-lab predict, 20 photos", partial(command, False)),
    "widget-teach": Case("a photo's prediction and two DINOv2 maps", teach_panel),
}
