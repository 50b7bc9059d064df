"""Training, feature extraction and start-up. Imports wait, so that each side loads only its own."""

from functools import partial
from itertools import count

from measure import Case, noise_benchmark, once, python, scratch, typical

SIDES = {"cifar100": 32, "miniimagenet": 96, "plantvillage": 256, "leaves": 48}
METHODS = ("baseline", "motic", "ssfe", "cec", "sppr", "pass", "closer", "savc", "fact")


def steps_and_rounds() -> tuple[int, int]:
    """A GPU's steps are timed in long runs, as it works ahead of Python."""
    import torch

    return (100, 3) if torch.cuda.is_available() else (1, 5)


def setting(method: str, dataset: str, preset: str):
    import torch

    from fscil_lab.methods import as_method

    each = 500 if torch.cuda.is_available() and SIDES[dataset] < 100 else 20
    return noise_benchmark(dataset, 100, each, SIDES[dataset]), as_method(method).resolve(
        preset, dataset
    )


def our_step(
    method: str, dataset: str, preset: str = "paper", precision: str | None = None
) -> float:
    """A step with its share of the augmentation, through the parts that `fit` uses."""
    from fscil_lab.runs.stages import as_the_loop_follows, untrained_network
    from fscil_lab.training.loader import Loader
    from fscil_lab.training.loop import training_on
    from fscil_lab.training.runtime import Runtime
    from fscil_lab.training.step import Step

    (benchmark, settings), runtime = setting(method, dataset, preset), Runtime.pick(None, precision)
    labels, network = (
        benchmark.labels[benchmark.base],
        untrained_network(settings, benchmark.protocol.base),
    )
    loader = Loader(
        as_the_loop_follows(settings, labels),
        benchmark.images,
        benchmark.base,
        labels,
        0,
        runtime.device,
    )
    step = Step(loader.method, network.to(runtime.device).train(), runtime, steps=10**6)
    step.optimizers.set_lr(0.1)
    step.epoch.fill_(1)
    batches = (batch for epoch in count() for batch in loader.epoch(epoch))
    steps = max(steps_and_rounds()[0], min(loader.chunk, loader.steps_per_epoch))  # whole chunks

    def work() -> None:
        for _ in range(steps):
            values = step(*next(batches))
        values.cpu()

    with training_on(runtime.device):
        return typical(work, repeats=3 if steps == 1 else 2) / steps


def their_step(method: str, dataset: str) -> float:
    import conventional

    step = getattr(conventional, f"{method}_step")(*setting(method, dataset, "paper"))
    steps, rounds = steps_and_rounds()
    return (
        typical(lambda: [step() for _ in range(steps)], rounds if dataset == "cifar100" else 2)
        / steps
    )


def extraction(images: int, ours: bool) -> float:
    import conventional

    import fscil_lab as fl
    from fscil_lab.devices import pick_device
    from fscil_lab.features.extract import extract

    benchmark, encoder = (
        noise_benchmark("cifar100", 100, images // 60, 32),
        fl.encoder_of("cifar100/ce"),
    )
    if ours:
        return typical(lambda: extract(encoder, benchmark.images, benchmark.base, pick_device()), 1)
    network, _ = conventional.trunk("resnet20")
    return typical(
        lambda: conventional.features(network, benchmark.images.pixels[benchmark.base]), 1
    )


def large_extraction(ours: bool, images: int = 96) -> float:
    """Frozen ViT-B on CIFAR-sized images."""
    import conventional
    from PIL import Image

    import fscil_lab as fl
    from fscil_lab.devices import pick_device
    from fscil_lab.encoders.backbones import ALIASES
    from fscil_lab.features.extract import extract

    benchmark = noise_benchmark("cifar100", 100, 5, 32)
    rows = benchmark.base[:images]
    if ours:
        encoder = fl.encoder_of("vit-base")
        return once(lambda: extract(encoder, benchmark.images, rows, pick_device(), cached=True))
    paths = [scratch(f"{row}.png") for row in rows]
    for row, path in zip(rows, paths, strict=True):
        Image.fromarray(benchmark.images.pixels[row]).save(path)
    return once(partial(conventional.timm_predictor(ALIASES["vit-base"], 10), paths))


def command(*arguments: str) -> float:
    return once(
        python("-m", "fscil_lab", *(a.replace("OUT", str(scratch("out"))) for a in arguments))
    )


def paper_step(about: str, method: str, dataset: str, tuned: bool = True, **how: str) -> Case:
    return Case(
        about,
        partial(our_step, method, dataset, **how),
        partial(their_step, method, dataset),
        tuned,
    )


CASES = {
    "train-step": paper_step(
        "MoTiC's paper step at 32 px, as the command line runs it", "motic", "cifar100"
    ),
    "train-step-import": paper_step("the same through a plain import", "motic", "cifar100", False),
    "train-step-float32": paper_step(
        "the same without half precision", "motic", "cifar100", precision="float32"
    ),
    "train-step-motic-84": paper_step("MoTiC's paper step at 84 px", "motic", "miniimagenet"),
    "train-step-ssfe-224": paper_step("SSFE-Net's student step at 224 px", "ssfe", "plantvillage"),
    **{
        f"quick-step-{name}": Case(
            f"a quick step of {name} at 32 px", partial(our_step, name, "leaves", "quick")
        )
        for name in METHODS
    },
    **{
        f"extract-{images}": Case(
            f"ResNet-20 features of {images} images",
            partial(extraction, images, True),
            partial(extraction, images, False),
        )
        for images in (1200, 12000)
    },
    "extract-vit": Case(
        "ViT-B features of 96 images, against a timm loop",
        partial(large_extraction, True),
        partial(large_extraction, False),
    ),
    "start-import": Case(
        "python -c 'import fscil_lab'", lambda: typical(python("-c", "import fscil_lab"))
    ),
    "start-help": Case("fscil-lab --help", lambda: typical(python("-m", "fscil_lab", "--help"))),
    "cli-train": Case(
        "fscil-lab train leaves --method motic --preset quick",
        partial(command, "train", "leaves", "--method", "motic", "--out", "OUT"),
    ),
    "cli-evaluate": Case(
        "fscil-lab evaluate, from a recording",
        partial(command, "evaluate", "cifar100", "--encoder", "cifar100/motic"),
    ),
    "cli-figures": Case("fscil-lab figures, offline", partial(command, "figures", "--out", "OUT")),
}
