"""Files that a release wrote. They must open, whole, in every later one: never remake them."""

import pytest
from helpers import ROOT, picture

import fscil_lab as fl
from fscil_lab.features.recordings import names
from fscil_lab.runs.sweep_result import Sweep

STORED = ROOT / "tests/stored"


@pytest.fixture(params=["1", "2"])
def stored(request):
    return STORED / request.param


def test_run(stored):
    run = fl.Run(stored / "run")
    assert (run.settings["epochs"], list(run.curves)) == (2, ["ce"])
    assert (run.method.logit_scale, run.settings["auto_augment_probability"]) == (16, 0.5)
    head = {"1": "attention", "2": "bayes (favour_new=3.0)"}[stored.name]
    assert (run.result.setup.head, run.result.setup.seed) == (head, 0)
    assert run.result.confusion().sum() == 40
    # Another processor may round one image to another class.
    again = fl.evaluate(run)
    assert (again.setup, again.last) == (run.result.setup, pytest.approx(run.result.last, abs=2.6))


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_model(version):
    model = fl.Classifier.load(STORED / version / "model.fscil")
    assert (model.head.name, model.mirror) == (
        ("bayes", True) if version == "3" else ("lda", False)
    )
    assert model.classes == {"rose": 3, "叶子": 3}
    assert model.predict(picture(1, 0))[0].label == "叶子"


def test_sweep(stored):
    assert Sweep.load(stored / "sweep.json").table()["lr"].tolist() == [0.1, 0.2]


@pytest.mark.parametrize("name", names())
def test_recording_says_how_it_was_made(name):
    about = fl.recording(name).about
    assert all(about[key] for key in ("settings", "hardware", "recorded_by", "credit"))
    assert about["command"].startswith(f"fscil-lab record {name} ")
