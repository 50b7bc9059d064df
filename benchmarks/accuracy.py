"""Accuracy figures of docs/results.md that no command of the product gives.

Usage:
    python benchmarks/accuracy.py pixels DATASET     session 0 with class means of raw pixels
    python benchmarks/accuracy.py photos FOLDER      the default classifier over 20 draws of 5 shots
    python benchmarks/accuracy.py plantvillage DIR LISTS
        the same on the lists' test photos and new classes' shots, which chose no setting
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

import fscil_lab as fl
from fscil_lab.classifier.file import Shots
from fscil_lab.classifier.fit import Fit
from fscil_lab.classifier.model import DEFAULT_ENCODER
from fscil_lab.datasets.layout import read_layout
from fscil_lab.devices import pick_device
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import extract
from fscil_lab.images.files import FileImages
from fscil_lab.images.transform import TestTransform

DRAWS, SHOTS = 20, 5
PENALTIES = (1, 10, 100, 1000, 10_000)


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
        print(f"By {name}: {100 * (score.argmax(1) == truth).float().mean():.2f}%")


def fitted(features, shots, head) -> Fit:
    classes = {
        f"{c:04}": Shots(tuple(rows.tolist()), features[rows]) for c, rows in enumerate(shots)
    }
    return Fit(classes, head)


def one_draw(features, labels, seed: int) -> dict[str, np.ndarray]:
    """For each measure, a value for every photo that it is about."""
    generator, classes = np.random.default_rng(seed), labels.max() + 1
    shots = [generator.permutation(np.flatnonzero(labels == c))[:SHOTS] for c in range(classes)]
    learnt = np.concatenate(shots)
    rest = np.setdiff1d(np.arange(len(labels)), learnt)
    fit, truth = fitted(features, shots, fl.LDA()), labels[rest]
    chance, answer = (x.numpy() for x in fit.probabilities(fit.scores(features[rest])).max(1))
    right, flagged = answer == truth, fit.unfamiliar(features[rest]).numpy()
    found = {"lda": right, "probability": chance, "known photos flagged": flagged}
    found |= {"answers of 0.9 or more": chance >= 0.9, "right among those": right[chance >= 0.9]}
    for rate in (0.02, 0.05):
        sure = (chance >= fit.least_sure(rate)) & ~flagged
        found |= {f"sure at {rate}": sure, f"wrong among those, at {rate}": ~right[sure]}

    token = F.normalize(features[..., : features.shape[-1] // 2], dim=-1)
    for name, head in (("class means", fl.NCM()), ("lda", fl.LDA())):
        answers = fitted(token, shots, head).scores(token[rest]).argmax(1)
        found[f"class token, {name}"] = answers.numpy() == truth
    for c in PENALTIES:
        model = LogisticRegression(C=c, max_iter=500).fit(token[learnt, 0], labels[learnt])
        found[f"class token, logistic regression, C = {c}"] = model.predict(token[rest, 0]) == truth

    known = generator.permutation(classes)[: classes * 3 // 4]  # the others play unknown classes
    flagged = fitted(features, [shots[c] for c in known], fl.LDA()).unfamiliar(features[rest])
    return found | {"photos of unknown classes flagged": flagged.numpy()[~np.isin(truth, known)]}


def report(features, labels) -> None:
    draws = [one_draw(features, labels, seed) for seed in range(DRAWS)]
    pooled = {key: np.concatenate([draw[key] for draw in draws]) for key in draws[0]}
    chance, right = pooled.pop("probability"), pooled["lda"]
    print(f"{len(labels)} photos of {labels.max() + 1} classes; in percent, over {DRAWS} draws:")
    for key, values in pooled.items():
        print(f"{100 * values.mean():6.1f}  {key}")
    gaps = np.bincount(np.minimum(15 * chance, 14).astype(int), chance - right)
    print(f"{100 * np.abs(gaps).sum() / len(chance):6.1f}  expected calibration error, 15 bins")
    print(f"{100 * np.std([draw['lda'].mean() for draw in draws]):6.1f}  deviation over draws")


def encoded(images, rows):
    return extract(fl.encoder_of(DEFAULT_ENCODER), images, rows, pick_device(), cached=True)


def photos(folder: str) -> None:
    layout = read_layout(Path(folder))
    files = [file for own in layout.classes.values() for file in sorted(own)]
    labels = np.repeat(range(len(layout.classes)), [len(own) for own in layout.classes.values()])
    report(encoded(FileImages(layout.root, files), np.arange(len(files))), labels)


def plantvillage(data: str, lists: str) -> None:
    benchmark = fl.benchmark("plantvillage", data=data, lists=lists)
    rows = np.append(benchmark.test, benchmark.shots)
    report(encoded(benchmark.images, rows), benchmark.labels[rows])


if __name__ == "__main__":
    {"pixels": pixels, "photos": photos, "plantvillage": plantvillage}[sys.argv[1]](*sys.argv[2:])
