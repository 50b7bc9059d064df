"""What SSFE-Net's teacher knows, and how hard it pulls on the student. No test image is used.

Usage: python benchmarks/teacher.py RUN...

A run's teacher comes from the cache. It is trained anew if it has left the cache, or if the
training code has changed since.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

import fscil_lab as fl
from fscil_lab.methods.ssfe import Teacher
from fscil_lab.runs.stages import BaseSession, seeded_network
from fscil_lab.training.callbacks import ProgressBar
from fscil_lab.training.loader import Loader
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer

DRAWS, SHOTS, STEPS = 20, 5, 10


def five_shot(features: torch.Tensor) -> float:
    """Accuracy of class means of five images, on all the others. Features are (C, images, d)."""
    scores = []
    for seed in range(DRAWS):
        drawn = features[:, np.random.default_rng(seed).permutation(features.shape[1])]
        means = F.normalize(drawn[:, :SHOTS].mean(1), dim=-1)
        answers = (drawn[:, SHOTS:] @ means.T).argmax(-1)
        scores.append((answers == torch.arange(len(features))[:, None]).float().mean())
    return 100 * float(np.mean(scores))


def pulls(method, network, loader: Loader) -> np.ndarray:
    """‖γt‖ / ‖βv‖, and the distillation's gradient at v as a share of the cross-entropy's."""
    shares = []
    for _, (views, labels) in zip(range(STEPS), loader.epoch(0), strict=False):
        batch = method.encode(network.train(), views, labels, torch.tensor(0))
        terms = method.replace(kd=True).losses(batch)
        ce, kd = (torch.autograd.grad(terms[k], batch.features)[0].norm() for k in ("ce", "kd"))
        mixing = method.gamma * batch.taught.norm() / (method.beta * batch.features.detach().norm())
        shares.append([mixing, kd / ce])
    return np.mean(shares, 0)


def report(run: fl.Run) -> None:
    method, benchmark, runtime = run.method, run.benchmark, Runtime.pick("cpu", "float32")
    stage, classes = method.first_stage(0), benchmark.protocol.base
    trained, record = BaseSession(benchmark, Trainer(runtime, stage.seed, ProgressBar())).kept(
        stage.method
    )
    untrained = seeded_network(stage.method, classes, stage.seed)

    each = np.bincount(benchmark.labels[benchmark.base]).min()
    rows = benchmark.subset(train=each).base
    rows = rows[np.argsort(benchmark.labels[rows], kind="stable")]
    images = benchmark.images.read(rows, trained.encoder.transform)
    teachers = [Teacher(network.encoder, network.converter) for network in (trained, untrained)]
    # The untrained one gets BatchNorm's statistics, to be a fair control.
    torch.optim.swa_utils.update_bn([images[::5]], torch.nn.Sequential(*teachers[1]))
    print(f"{run.result.setup.model}, {method.teacher} for {method.teacher_epochs} epochs")
    print(f"  spread {record['curves']['spread'][-1]:.2f}, loss {record['curves']['ssl'][-1]:.2f}")
    # Its views differ in colour, so it is taught to ignore that.
    for kind, shown in ("colour", images), ("grey", rgb_to_grayscale(images, 3)):
        with torch.no_grad():
            taught = [torch.cat(list(map(net.eval(), shown.split(100)))) for net in teachers]
        knows, knew = (five_shot(features.unflatten(0, (classes, -1))) for features in taught)
        print(f"  five-shot accuracy of t in {kind}: {knows:.1f}, and untrained {knew:.1f}")

    labels = benchmark.labels[benchmark.base]
    loader = Loader(method, benchmark.images, benchmark.base, labels, 0, runtime.device)
    for when, student in ("start", seeded_network(method, classes, 0)), ("end", run.network()):
        student.teacher = teachers[0].requires_grad_(False)
        mixing, distillation = pulls(method, student, loader)
        print(f"  at the {when}: ‖γt‖/‖βv‖ {mixing:.3f}, gradient of KD / CE {distillation:.4f}")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        report(fl.Run(folder))
