"""A stored run is reused only for the very code, settings and precision that it came from."""

import subprocess
import sys
import threading
from types import ModuleType

import pytest
from helpers import StopAt, same_weights
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fscil_lab as fl
from fscil_lab.cli import app
from fscil_lab.runs import identity
from fscil_lab.runs.plan import Plan
from fscil_lab.training import loop
from fscil_lab.training.callbacks import Stopped

# Every «a|b» is one edit that a user might make.
CELL = """
import dataclasses, enum, functools
import numpy as np
import torch
import fscil_lab as fl
import my_helper
from my_helper import helped

WEIGHT = «0.1|0.2|torch.tensor(0.1)»
ACT = torch.«relu|tanh»
POWER = np.float32(«2|3»)
TABLE = {"a": [1, «2|3»], "b": {"x", "y", "«z|w»"}}
ARRAY = np.array([1.0, «2|3»])
CRITERION = torch.nn.«L1Loss()|L1Loss(reduction="sum")|MSELoss()»
CLAMP = functools.partial(torch.clamp, «min|max»=0.5)

class Mode(enum.Enum):
    SOFT = «1|2»

@dataclasses.dataclass
class Scaler:
    factor: float = «2|3»
    def apply(self, x):
        return x «*|/» self.factor
BOUND = Scaler().apply

def closing_over(value):
    return lambda x: x + value
SHIFT = closing_over(«1|2»)

@functools.cache
def cached():
    return «1|2»

@torch.no_grad()
def decorated(x, margin=«1|2», *, power=«1|2»):
    return (x + margin) ** power

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3, stride=«1|2»)
    def forward(self, x):
        return self.conv(x).«mean|amax»((2, 3))

class Judge(fl.NCM):
    bias: float = «0|1»

class Parent(fl.MoTiC):
    @staticmethod
    def inherited():
        return «1|2»

class Mine(Parent):
    _private = «0.0|50.0»
    strength: float = «1|2»
    backbone: object = Net
    head: object = Judge()
    presets = [fl.Preset("smoke", lambda_ssc=«0.1|0.3»)]

    def model_penalty(self, x):
        return «1|2» * x.mean()

    @property
    def gain(self):
        return «1|2»

    def losses(self, batch):
        x = batch.features.clamp(«min|max»=0.5)
        parts = [ACT(x).«abs|square»() ** POWER, CLAMP(x), BOUND(x), SHIFT(x), decorated(x)]
        numbers = [WEIGHT, TABLE["a"][1], len(TABLE["b"]), ARRAY.sum(), Mode.SOFT.value, cached()]
        numbers += [self._private, self.gain, self.inherited(), my_helper.CONSTANT, helped()]
        extra = sum(p.mean() for p in parts) «*|+» float(sum(numbers)) + self.model_penalty(x)
        return super().losses(batch) | {"mine": 1e-4 * (extra + CRITERION(x, 0 * x))}
-----
CONSTANT = «1|2»
_HIDDEN = «1|2»
def helped():
    return _HIDDEN «+|-» 1
"""
PIECES = [piece.split("|") for piece in CELL.replace("»", "«").split("«")]
PIECES[::2] = [["|".join(text)] for text in PIECES[::2]]
EDITS = [(at, choice) for at, options in enumerate(PIECES) for choice in range(1, len(options))]


def source(edits=()):
    return "".join(options[dict(edits).get(at, 0)] for at, options in enumerate(PIECES))


def run_cell(text):
    cell, helper = text.split("-----")
    sys.modules["my_helper"] = ModuleType("my_helper")
    exec(helper, vars(sys.modules["my_helper"]))
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return namespace


def identity_of(benchmark, text):
    plan = Plan.of(benchmark, run_cell(text)["Mine"], "smoke", 0)
    assert plan.frozen.doubt is None
    return plan.identity


def train(benchmark, method="baseline", **options):
    return fl.train(benchmark, method, "smoke", **{"progress": False} | options)


def test_every_single_edit_gives_another_identity(leaves):
    identities = [identity_of(leaves, source(edits)) for edits in [(), *([e] for e in EDITS)]]
    assert len(set(identities)) == len(identities) > 30


@given(*[st.lists(st.sampled_from(EDITS), max_size=3)] * 2, st.sampled_from(["", "\n# why\n\n"]))
def test_identities_are_equal_exactly_when_the_code_is(leaves, some, others, comment):
    first, second = source(some), source(others)
    same = identity_of(leaves, first) == identity_of(leaves, comment + second)
    assert same == (first == second)


def test_same_identity_in_another_process(leaves):
    script = (
        "import sys; sys.path[:0] = sys.argv[1:]; import fscil_lab as fl, test_identity as t;"
        "print(t.identity_of(fl.benchmark('leaves'), t.source()))"
    )
    folders = [__file__.rpartition("test_identity")[0] + up for up in ("", "..")]
    there = subprocess.check_output([sys.executable, "-c", script, *folders], text=True)
    assert there.strip() == identity_of(leaves, source())


def test_edit_during_a_sweep_changes_nothing(leaves, tmp_path):
    cell = run_cell(source())

    class Editor(fl.Callback):
        def update(self, log):
            cell["WEIGHT"] = sys.modules["my_helper"].CONSTANT = 1e4
            cell["Mine"].model_penalty = lambda self, x: 1e4 * x.mean()

    how = {"preset": "smoke", "seeds": 2, "validate": False}
    edited = fl.sweep(leaves, cell["Mine"], out=tmp_path / "a", progress=Editor(), **how)
    calm = fl.sweep(leaves, run_cell(source())["Mine"], out=tmp_path / "b", progress=False, **how)
    assert edited.records == calm.records
    assert same_weights(edited.runs[1].encoder, calm.runs[1].encoder)
    # The user's own class still reads the live globals.
    assert cell["Mine"].losses.__globals__ is cell
    assert not train(leaves, cell["Mine"], runs=tmp_path / "a").reused


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("from my_helper import CONSTANT as w", "imports my_helper"),
        ("w = globals()['W']", "uses globals"),
        ("w = float(os.environ.get('W', 1))", "uses environ"),
        ("w = LOCK.locked()", "cannot be copied"),
    ],
)
def test_in_doubt_it_trains_again_and_says_why(leaves, tmp_path, capsys, line, why):
    cell = run_cell(f"""
import os, threading
import fscil_lab as fl
W, LOCK = 1, threading.Lock()
class Mine(fl.Baseline):
    def losses(self, batch):
        {line}
        return super().losses(batch) | {{"mine": w * batch.features.mean()}}
-----
CONSTANT = 1""")
    first, second = (train(leaves, cell["Mine"], runs=tmp_path, progress=True) for _ in range(2))
    assert (second.reused, first.folder.exists()) == (False, True)
    assert first.folder != second.folder
    assert why in capsys.readouterr().err


def test_patching_a_built_in_method_trains_again(leaves, monkeypatch):
    plain = train(leaves, "motic")
    monkeypatch.setattr("fscil_lab.methods.motic.momentum_tightness", lambda q, *a, **k: q.sum())
    assert not same_weights(train(leaves, "motic").encoder, plain.encoder)


def test_our_own_code_counts(leaves, monkeypatch):
    before = Plan.of(leaves, "baseline", "smoke", 0).identity
    monkeypatch.setattr(identity, "_sources", lambda: "an edited loop")
    assert Plan.of(leaves, "baseline", "smoke", 0).identity != before


def test_precision_counts_for_a_teacher_too(leaves):
    method = fl.SSFE(epochs=1, teacher_epochs=1, teacher_episodes=1, train_images=2)
    for precision in ("bfloat16", "float32"):
        about = train(leaves, method, precision=precision).about
        assert about["precision"] == about["earlier_stage"]["precision"] == precision


def test_force_keeps_the_old_run_until_the_new_one_ends(leaves, tmp_path, monkeypatch):
    old = train(leaves, out=tmp_path).result
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    with pytest.raises(Stopped):
        train(leaves, "motic", out=tmp_path, force=True, progress=StopAt(3))
    assert fl.evaluate(tmp_path) == old
    assert train(leaves, "motic", out=tmp_path, force=True).result == train(leaves, "motic").result
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
    assert not train(leaves, force=True).reused


def test_command_line_says_that_it_reused_a_run():
    command = ("train", "leaves", "--method", "baseline", "--preset", "smoke", "--seed", 41)
    runs = [CliRunner().invoke(app, [*map(str, command), *more]) for more in ([], [], ["--force"])]
    assert [(run.exit_code, "Reused" in run.stderr) for run in runs] == [(0, 0), (0, 1), (0, 0)]


@pytest.mark.parametrize("name", ["result.json", "encoder.safetensors", "run.json"])
def test_damaged_stored_run_is_made_again(leaves, tmp_path, name):
    run = train(leaves, runs=tmp_path)
    result, path = run.result, run.folder / name
    path.write_bytes(path.read_bytes()[:99])
    again = train(leaves, runs=tmp_path)
    assert (again.reused, fl.evaluate(again.folder)) == (False, result)


def test_two_equal_calls_at_once_both_succeed(leaves, tmp_path):
    runs = []
    threads = [
        threading.Thread(target=lambda: runs.append(train(leaves, runs=tmp_path))) for _ in range(2)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert sorted(run.reused for run in runs) == [False, True]
