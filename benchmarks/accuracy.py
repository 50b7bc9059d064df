"""Accuracy figures of docs/results.md that no command of the product gives.

Usage:
    python benchmarks/accuracy.py pixels DATASET     session 0 with class means of raw pixels
    python benchmarks/accuracy.py photos FOLDER [OTHER]
        learn each class's first five photos and predict its next 15; OTHER holds unlike photos
    python benchmarks/accuracy.py draws FOLDER       the same over 200 draws of the five photos
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import fscil_lab as fl
from fscil_lab.classifier.photos import as_tensor
from fscil_lab.datasets.layout import read_layout
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import embed
from fscil_lab.heads.ncm import fused_cosine
from fscil_lab.images.decode import decode
from fscil_lab.images.transform import TestTransform


def class_folders(folder: str) -> tuple[Path, dict[str, list[str]]]:
    layout = read_layout(Path(folder))
    return layout.root, layout.classes


def pixels(dataset: str) -> None:
    benchmark = fl.benchmark(dataset)
    rows = benchmark.base, benchmark.test_rows(0)
    train, test = (benchmark.images.read(r, TestTransform(32, 32)).float().flatten(1) for r in rows)
    known, truth = (torch.from_numpy(benchmark.labels[r]) for r in rows)
    means = BaseClasses(lambda: train, known).means
    scores = {
        "cosine": F.normalize(test) @ F.normalize(means).T,
        "distance": -torch.cdist(test, means),
    }
    for name, score in scores.items():
        print(
            f"{benchmark.title}, by {name}: {100 * (score.argmax(1) == truth).float().mean():.2f}%"
        )


def photos(folder: str, other: str | None = None) -> None:
    root, classes = class_folders(folder)
    model = fl.Classifier()
    model.learn({name: [root / file for file in files[:5]] for name, files in classes.items()})
    tried = [(name, root / file) for name, files in classes.items() for file in files[5:20]]
    answers = model.predict([path for _, path in tried])
    right = sum(answer.label == name for answer, (name, _) in zip(answers, tried, strict=True))
    flagged = sum(answer.unfamiliar for answer in answers)
    print(
        f"{100 * right / len(tried):.1f}% of {len(tried)} photos; {flagged} flagged", model.check()
    )
    if other:
        root, classes = class_folders(other)
        strangers = model.predict([root / file for files in classes.values() for file in files[:2]])
        print(
            f"{sum(answer.unfamiliar for answer in strangers)} of {len(strangers)} others flagged"
        )


def draws(folder: str) -> None:
    root, classes = class_folders(folder)
    encoder, generator = fl.encoder_of("dinov2-small"), np.random.default_rng(0)
    features = []
    for files in classes.values():
        crops = [as_tensor(decode(root / file), encoder.transform) for file in sorted(files)]
        features.append(embed(encoder, torch.stack(crops)))

    def accuracy(classes: list[torch.Tensor]) -> float:
        means = torch.stack([members[:5].mean(0) for members in classes])
        right = [
            fused_cosine(members[5:], means).argmax(1) == c for c, members in enumerate(classes)
        ]
        return 100 * torch.cat(right).float().mean().item()

    drawn = [accuracy([f[generator.permutation(len(f))] for f in features]) for _ in range(200)]
    print(f"First five by plain file name: {accuracy(features):.1f}%")
    print(f"Drawn: mean {np.mean(drawn):.1f}%, standard deviation {np.std(drawn):.1f}")


if __name__ == "__main__":
    {"pixels": pixels, "photos": photos, "draws": draws}[sys.argv[1]](*sys.argv[2:])
