"""Runs: reproducing, resuming, and never losing or mistaking one."""

import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import COMMAND, StopAt, cli, picture, same_weights

import fscil_lab as fl
from fscil_lab.training import loader, loop
from fscil_lab.training.callbacks import Stopped


def train(benchmark, method="motic", **options):
    return fl.train(benchmark, method, "smoke", **{"progress": False} | options)


@pytest.fixture
def every_step(monkeypatch):
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)


@pytest.fixture
def interrupted(leaves, tmp_path, every_step):
    with pytest.raises(Stopped):
        train(leaves, out=tmp_path, progress=StopAt(3))
    return tmp_path


def test_same_seed_same_numbers(leaves, smoke_run, tmp_path):
    state = torch.get_rng_state()
    again = train(leaves, out=tmp_path)
    assert same_weights(again.encoder, smoke_run.encoder)
    assert again.result == smoke_run.result
    assert torch.equal(state, torch.get_rng_state())
    assert not same_weights(train(leaves, seed=1).encoder, smoke_run.encoder)


@pytest.mark.parametrize(
    "method",
    [
        fl.MoTiC(form="released", optimizer="sgd", auto_augment="cifar10"),
        fl.SSFE(),
        fl.Baseline(optimizer="adam", lr=0.01),
    ],
    ids=repr,
)
def test_resumed_run_ends_with_the_weights_of_an_unbroken_one(
    leaves, tmp_path, every_step, monkeypatch, method
):
    monkeypatch.setattr(loader, "CHUNK_PIXELS", 2 * 32 * 16**2)  # so that stops fall inside chunks
    whole = train(leaves, method, out=tmp_path / "whole")
    for step in (3, 5, 8):
        with pytest.raises(Stopped, match=f"step {step} of 10"):
            train(leaves, method, out=tmp_path / "broken", progress=StopAt(step))
    resumed = train(leaves, method, out=tmp_path / "broken")
    assert same_weights(resumed.encoder, whole.encoder)
    assert resumed.curves.equals(whole.curves)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_and_kill_from_outside(tmp_path):
    arguments = [
        "train",
        "leaves",
        "--method",
        "motic",
        "--preset",
        "smoke",
        "--set",
        "epochs=40",
        "--out",
    ]
    assert cli(*arguments, tmp_path / "whole").returncode == 0
    # A step waits for its turn, so that the signals arrive mid-run on a machine of any speed.
    script = (
        "import time; from fscil_lab.training import loop, log; from fscil_lab.cli import main;"
        "loop.SAVE_SECONDS = 0; real = log.Log.extend;"
        "log.Log.extend = lambda *a: (time.sleep(0.3), real(*a)); main()"
    )
    checkpoint = tmp_path / "broken/checkpoint.safetensors"
    for sent, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        old = checkpoint.exists() and checkpoint.read_bytes()
        with subprocess.Popen(
            [COMMAND[0], "-c", script, *arguments, tmp_path / "broken"]
        ) as process:
            while process.poll() is None and (
                not checkpoint.exists() or checkpoint.read_bytes() == old
            ):
                time.sleep(0.02)
            process.send_signal(sent)
        assert process.returncode == status
    assert cli(*arguments, tmp_path / "broken").returncode == 0
    assert same_weights(fl.Run(tmp_path / "broken").encoder, fl.Run(tmp_path / "whole").encoder)


def test_resumes_where_the_device_prefers_another_precision(leaves, interrupted, monkeypatch):
    monkeypatch.setattr("fscil_lab.training.runtime.training_dtype", lambda device: torch.float16)
    assert "float16" in train(leaves, out=interrupted).about["hardware"]


def test_out_refuses_finished_other_and_foreign(leaves, smoke_run, interrupted, tmp_path_factory):
    foreign = tmp_path_factory.mktemp("foreign")
    (foreign / "encoder.safetensors").write_text("mine")
    for folder, words in (
        (smoke_run.folder, "finished run"),
        (interrupted, "lr was 0.1"),
        (foreign, "already holds"),
    ):
        before = {path: path.read_bytes() for path in folder.iterdir()}
        with pytest.raises(fl.FscilError, match=words):
            train(leaves, fl.MoTiC(lr=0.2), out=folder)
        assert before == {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b""],
)
def test_damaged_checkpoint_is_named_and_no_score_written(leaves, interrupted, damage):
    path = interrupted / "checkpoint.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(fl.FscilError, match=r"checkpoint\.safetensors"):
        train(leaves, out=interrupted)
    assert not (interrupted / "result.json").exists()


def test_run_with_a_swapped_missing_or_newer_file(leaves, smoke_run, tmp_path):
    copy = shutil.copytree(smoke_run.folder, tmp_path / "run")
    train(leaves, seed=1).encoder.save(copy / "encoder.safetensors")
    with pytest.raises(fl.FscilError, match="not the encoder"):
        fl.evaluate(copy)
    (copy / "encoder.safetensors").unlink()
    with pytest.raises(fl.FscilError, match=r"encoder\.safetensors is missing"):
        fl.evaluate(copy)
    (copy / "run.json").write_text(
        json.dumps(smoke_run.about | {"format": "fscil_lab.run", "version": 99})
    )
    with pytest.raises(fl.FscilError, match="Upgrade"):
        fl.Run(copy)


def test_loss_that_is_not_finite(leaves, tmp_path):
    class Diverging(fl.Method):
        def losses(self, batch):
            return super().losses(batch) | {"wild": 1 / (1.0 - batch.epoch)}

    with pytest.raises(fl.FscilError, match="'wild' became inf in epoch 2"):
        train(leaves, Diverging, out=tmp_path)
    assert not (tmp_path / "result.json").exists()


def test_term_that_only_some_epochs_have(leaves, tmp_path, every_step):
    class Late(fl.Method):
        def losses(self, batch):
            late = {"late": batch.features.mean()} if batch.epoch == 1 else {}
            return late | super().losses(batch)

    with pytest.raises(Stopped):
        train(leaves, Late(epochs=3), out=tmp_path, progress=StopAt(12))
    curves = train(leaves, Late(epochs=3), out=tmp_path).curves
    assert (curves["late"] > 0).tolist() == [False] * 5 + [True] * 5 + [False] * 5
    assert (curves["ce"] > 1).all()


def test_loss_that_is_no_scalar(leaves):
    class Unreduced(fl.Method):
        def losses(self, batch):
            return {"size": batch.features.norm(dim=-1)}

    with pytest.raises(fl.FscilError, match="named scalar tensors"):
        train(leaves, Unreduced)


def test_test_labels_do_not_touch_training(leaves, smoke_run, tmp_path):
    labels = leaves.labels.copy()
    labels[leaves.test] = np.random.default_rng(0).permutation(labels[leaves.test])
    shuffled = replace(leaves, labels=labels, test=leaves.test[np.argsort(labels[leaves.test])])
    run = train(shuffled, out=tmp_path)
    assert same_weights(run.encoder, smoke_run.encoder)
    assert run.result.last != smoke_run.result.last


def test_no_epochs_leaves_the_encoder_untrained(leaves):
    run = train(leaves, fl.SSFE(epochs=0))
    assert run.encoder.network.bn1.num_batches_tracked == 0
    assert run.curves.empty


def test_same_call_returns_the_stored_run(leaves, smoke_run, monkeypatch):
    monkeypatch.setattr("fscil_lab.training.trainer.fit", None)
    again = train(leaves)
    assert (again.folder, again.reused) == (smoke_run.folder, True)
    assert repr(again).startswith("Reused run")


def test_run_keeps_its_split_when_the_folder_moves_and_grows(photos, tmp_path):
    run = train(fl.benchmark(photos, base=2, ways=2, shots=2, split_seed=4), out=tmp_path / "run")
    moved = photos.rename(tmp_path / "moved")
    picture(0, 99).save(moved / "class 1/a new one.png")
    done = cli("evaluate", moved, "--encoder", run.folder, "--json")
    assert json.loads(done.stdout)["sessions"] == run.result.to_dict()["sessions"]


def test_leaky_protocols_are_refused(photos, smoke_run):
    with pytest.raises(fl.FscilError, match="calls 5 classes new"):
        fl.evaluate(smoke_run, fl.benchmark("leaves", base=15))
    run = train(fl.benchmark(photos))
    with pytest.raises(fl.FscilError, match=r"tests on \d+ images that the encoder was trained on"):
        fl.evaluate(run.folder / "encoder.safetensors", fl.benchmark(photos, split_seed=1))
    with pytest.raises(fl.FscilError, match="classes new"):
        fl.evaluate(run, fl.benchmark(photos, base=2))


def test_trains_in_a_spawned_worker_under_a_path_with_spaces(photos, tmp_path):
    benchmark = fl.benchmark(photos)
    job = partial(fl.train, benchmark, fl.MoTiC(), "smoke", out=tmp_path / "a run", progress=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = pool.submit(job).result()
    assert same_weights(run.encoder, train(benchmark).encoder)
