import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fscil_lab.training.callbacks import Callback

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "fscil_lab"]


def picture(label, index, size=(40, 30)):
    """A smooth picture whose colour tells its class."""
    colour = np.random.default_rng(label).uniform(40, 215, 3)
    noise = np.random.default_rng([label, index]).uniform(-40, 40, (4, 4, 3))
    return Image.fromarray((colour + noise).astype(np.uint8)).resize(
        size, Image.Resampling.BILINEAR
    )


def write_folder(root, classes, count, first=0):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(first, first + count):
            picture(label, index).save(root / name / f"photo {index}.png")
    return root


def cli(*arguments, cwd=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env=os.environ | {"PYTHONUTF8": "1"} | environment,
    )


def same_weights(one, other):
    first, second = one.state_dict(), other.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def unit(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.nn.functional.normalize(torch.randn(*shape, generator=generator).double(), dim=-1)


class StopAt(Callback):
    """Asks for a stop once a stage has taken `step` steps. Needs a report at every step."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def update(self, log):
        if log.done >= self.step - 1:
            self.stop.set()


def assert_as_expected(shared, name, scored):
    with (shared / "reference/expected.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["encoder"] == name)
    last = scored["sessions"][-1]
    ours = [s["accuracy"] for s in scored["sessions"]] + [
        scored["average"],
        last["base"],
        last["new"],
    ]
    assert ours == pytest.approx([float(value) for value in list(row.values())[2:]], abs=0.0301)
