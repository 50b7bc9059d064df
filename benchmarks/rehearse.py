"""The rehearsals behind the `lda` head, on base training images alone.

Usage: python benchmarks/rehearse.py [CIFAR-100's folder]

A frozen encoder has seen no base class, so a third of them play the new ones, in turn. A trained
one has seen them all, but not on their side: rotated base classes play its new ones.
"""

import sys

import numpy as np
import torch

import fscil_lab as fl
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import Embedder

HEADS = [fl.NCM(), *(fl.LDA(shrinkage=s) for s in (0.15, 0.3, 0.6, 1.2))]
DRAWS, SHOTS = 8, 5


def rehearse(head, old, new, learnt: int) -> np.ndarray:
    """Base and new accuracy. Features are (classes, images, M, d); the first `learnt` may teach."""
    labels = torch.arange(len(old)).repeat_interleave(learnt)
    base = head.prepare(BaseClasses(lambda: old[:, :learnt].flatten(0, 1), labels))
    queries, scores = torch.cat([old[:, learnt:], new[:, learnt:]]), []
    for seed in range(DRAWS):
        shots = new[:, np.random.default_rng(seed).permutation(learnt)[:SHOTS]]
        answers = head.scores(base, shots, queries.flatten(0, 1)).argmax(1).view(len(queries), -1)
        right = 100 * (answers == torch.arange(len(queries))[:, None]).float()
        scores.append([right[: len(old)].mean(), right[len(old) :].mean()])
    return np.mean(scores, 0)


def report(name: str, folds: list, learnt: int) -> None:
    for head in HEADS:
        base, new = np.mean([rehearse(head, *fold, learnt) for fold in folds], 0)
        last, harmonic = 0.6 * base + 0.4 * new, 2 * base * new / (base + new)
        print(f"{name:12} {head.label:22} Last {last:.2f}  Harmonic {harmonic:.2f}", flush=True)


def frozen() -> None:
    features = fl.features_of("cifar100/vit-base").base.features.unflatten(0, (60, -1))[:, :50]
    turns = [features.roll((20 * turn, 12 * turn), (0, 1)) for turn in range(3)]
    report("vit-base", [(each[:40], each[40:]) for each in turns], learnt=38)


def trained(name: str, data: str) -> None:
    benchmark, encoder = fl.benchmark("cifar100", data=data), fl.encoder_of(f"cifar100/{name}")
    images = benchmark.images.read(benchmark.subset(train=70).base, encoder.transform)
    embed = Embedder(encoder, torch.device("cpu"))
    upright, rotated = (
        torch.stack([embed(own) for own in each.split(70)])
        for each in (images, images[: 40 * 70].rot90(1, (-2, -1)))
    )
    report(name, [(upright, rotated)], learnt=45)


if __name__ == "__main__":
    frozen()
    for recorded in ("ce", "ce_ssc_moti") if sys.argv[1:] else ():
        trained(recorded, sys.argv[1])
