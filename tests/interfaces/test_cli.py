import json
import subprocess
import sys

import pytest
from helpers import cli

import fscil_lab as fl
from fscil_lab import lessons


def test_train_then_evaluate(tmp_path):
    out = tmp_path / "my run"
    done = cli(
        "train",
        "leaves",
        "--method",
        "motic",
        "--preset",
        "smoke",
        "--set",
        "ssc=false",
        "--ways",
        10,
        "--out",
        out,
    )
    assert "moti=" in done.stderr
    assert "Last" in done.stdout
    stored = json.loads((out / "result.json").read_text())
    assert stored["sessions"][0]["harmonic"] is None
    assert [session["classes"] for session in stored["sessions"]] == [20, 30, 40]
    again = json.loads(cli("evaluate", "leaves", "--encoder", out, "--json").stdout)
    assert again.items() <= stored.items()


def test_set_alone_changes_the_models_own_head():
    done = cli(
        "evaluate", "cifar100", "--encoder", "cifar100/fast", "--set", "favour_new=3", "--json"
    )
    by_hand = fl.evaluate(
        "cifar100/fast", head=fl.Bayes(favour_new=3, prior_floor=1.5), mirror=True
    )
    assert json.loads(done.stdout)["last"] == by_hand.last != fl.evaluate("cifar100/fast").last


def test_recording_needs_no_data(tmp_path):
    done = cli(
        "evaluate",
        "cifar100",
        "--encoder",
        "cifar100/motic",
        "--data",
        tmp_path,
        "--shots",
        1,
        "--draws",
        3,
        "--json",
    )
    scored = json.loads(done.stdout)
    assert (len(scored["sessions"]), scored["draws"]["count"], scored["protocol"]["shots"]) == (
        9,
        3,
        1,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train leaves --method moco --out x", "baseline, motic"),
        ("train cifar100 --method motic --preset slow --out x", "smoke, quick"),
        ("train leaves --method motic --set epochs --out x", "KEY=VALUE"),
        ("train leaves --method motic --device cuda:9 --out x", "no device"),
        ("evaluate leaves --encoder cifar100/moti", "cifar100/motic"),
        ("evaluate leaves --encoder gone.safetensors", "gone.safetensors is missing"),
    ],
)
def test_mistake_gives_one_message(tmp_path, arguments, words):
    done = cli(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 1
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def loaded_after(code):
    report = f"{code}; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", report], text=True).split())


def test_help_loads_nothing_heavy():
    assert not {"torch", "numpy", "pydantic"} & loaded_after("import fscil_lab.cli")


def test_scoring_a_recording_loads_no_vision_library():
    loaded = loaded_after("import fscil_lab as fl; fl.evaluate('cifar100/ce')")
    assert not {"torchvision", "timm", "sklearn"} & loaded


def test_training_runs_on_a_bare_server():
    code = "import fscil_lab as fl; fl.evaluate(fl.train(fl.benchmark('leaves'), 'ssfe', 'smoke'))"
    assert not {"IPython", "ipywidgets", "pytorch_grad_cam", "matplotlib"} & loaded_after(code)


def test_notebooks_are_renewed_but_never_over_edits(tmp_path, monkeypatch):
    source, copies = tmp_path / "source", tmp_path / "copies"
    source.mkdir()
    monkeypatch.setattr(lessons, "bundled", lambda _: source)
    for release in ("first", "second"):
        for name in ("a.ipynb", "b.ipynb"):
            (source / name).write_text(release)
        kept = lessons.copy_notebooks(copies)
        if release == "first":
            (copies / "a.ipynb").write_text("my notes")
    assert kept == ["a.ipynb"]
    assert [(copies / name).read_text() for name in ("a.ipynb", "b.ipynb")] == [
        "my notes",
        "second",
    ]
