"""Everything after the feature cache: heads, analyses and widgets."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle

from measure import Case, noise_benchmark, once, typical

import fscil_lab as fl

FOUR = [f"cifar100/{name}" for name in ("ce", "ce_ssc", "ce_ssc_moti", "motic")]


def sessions(head: str, draws: int = 0) -> float:
    features = fl.features_of("cifar100/motic")
    return typical(lambda: fl.evaluate(features, head=head, draws=draws), 1 if draws else 9)


def sessions_one_by_one() -> float:
    """From the same features, scoring every session afresh in batches of 100."""
    import torch
    import torch.nn.functional as F

    features = fl.features_of("cifar100/motic")
    benchmark, test = features.benchmark, features.test
    labels = torch.from_numpy(benchmark.labels[benchmark.test])

    def work() -> None:
        means = features.base.means
        for session in range(9):
            if session:
                shots = features[benchmark.train_rows(session)]
                means = torch.cat([means, shots.view(5, 5, 2, -1).mean(1)])
            seen = labels < len(means)
            for x, y in zip(test[seen].split(100), labels[seen].split(100), strict=True):
                scores = sum(F.normalize(x[:, m]) @ F.normalize(means[:, m]).T for m in range(2))
                (scores.argmax(1) == y).sum().item()

    return typical(work)


def sized(head: str, classes: int, tests: int) -> float:
    """On an untrained small encoder's features of noise."""
    from fscil_lab.methods.building import build_encoder

    encoder = build_encoder(fl.MoTiC().resolve("smoke", "leaves"))
    features = fl.features_of(encoder, noise_benchmark("noise", classes, 20, 16, tests))
    return typical(lambda: fl.evaluate(features, head=head), 3)


def moving(make: Callable[[], object], control: str, values: Iterable) -> float:
    """From setting a control to its new PNG, in the kernel."""
    widget, values = make().controls[control], cycle(values)
    return typical(lambda: widget.set_trait("value", next(values)), 15)


def stepper(head: str = "ncm"):
    return fl.widgets.Stepper("cifar100/motic", heads=[head])


def cam_panel():
    """ResNet-20 at 32 px, as on CIFAR-100; the pixels do not change the time."""
    return fl.widgets.cam(
        fl.analysis.explainers([fl.encoder_of(FOUR[i]) for i in (0, 1, 3)], fl.benchmark("leaves"))
    )


def tsne(cached: bool) -> float:
    panel = fl.widgets.tsne(FOUR, "tiger")
    if cached:
        panel.controls["name"].value = "whale"
        return moving(lambda: panel, "name", ["tiger", "whale"])
    names = iter(["whale", "tulip", "train"])
    return typical(lambda: panel.controls["name"].set_trait("value", next(names)), 3, warm_up=0)


def cka(per_class: int) -> float:
    features, layer_cka = (
        fl.features_of("cifar100/motic", fl.benchmark("leaves")),
        fl.analysis.layer_cka,
    )
    return once(lambda: layer_cka(features, per_class=per_class))


def widget(about: str, make: Callable[[], object], control: str, values: Iterable) -> Case:
    return Case(about, partial(moving, make, control, values))


CASES = {
    "sessions-ncm": Case(
        "nine CIFAR-100 sessions from features", partial(sessions, "ncm"), sessions_one_by_one
    ),
    **{
        f"sessions-{head}": Case(f"the same with {head}", partial(sessions, head))
        for head in ("teen", "bayes", "fecam")
    },
    "sessions-ranpac": Case(
        "the same with ranpac, on 100 classes of noise", partial(sized, "ranpac", 100, 100)
    ),
    **{
        f"redraws-{head}": Case(f"100 redraws with {head}", partial(sessions, head, 100))
        for head in ("ncm", "teen", "bayes")
    },
    "scale-10k-images": Case(
        "bayes: 100 classes, 10,000 test images", partial(sized, "bayes", 100, 100)
    ),
    "scale-100k-images": Case(
        "bayes: 100 classes, 100,000 test images", partial(sized, "bayes", 100, 1000)
    ),
    "scale-1000-classes": Case(
        "bayes: 1,000 classes, 10,000 test images", partial(sized, "bayes", 1000, 10)
    ),
    "widget-session": widget("the stepper's session", stepper, "session", range(9)),
    "widget-redraw": widget("the stepper's draw of shots", stepper, "draw", range(1, 51)),
    "widget-redraw-bayes": widget(
        "the same with bayes", partial(stepper, "bayes"), "draw", range(1, 51)
    ),
    "widget-prior": widget(
        "the prior's playground", lambda: fl.widgets.prior_playground(), "shots", range(1, 21)
    ),
    "widget-real-prior": widget(
        "the prior on real features", lambda: fl.widgets.real_prior(), "shots", range(1, 21)
    ),
    "widget-confusions": widget(
        "a class's confusions",
        lambda: fl.widgets.confusions([fl.evaluate(FOUR[3])]),
        "label",
        range(100),
    ),
    "widget-cka": widget(
        "the CKA panel", lambda: fl.widgets.cka(fl.analysis.layer_cka()), "unbiased", [True, False]
    ),
    "widget-cam": widget("three models' maps", cam_panel, "image", range(2, 31)),
    "widget-tsne": Case("four t-SNE panels of another class", partial(tsne, False)),
    "widget-tsne-cached": Case("the same for a class seen before", partial(tsne, True)),
    "cka-120": Case("CKA of ResNet-20's blocks on 120 images", partial(cka, 3)),
    "cka-1200": Case("the same on 1,200, which is 100 times the pairs", partial(cka, 30)),
}
