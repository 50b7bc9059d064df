"""The paths that other machines take, as far as a CPU can stand in for them."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

import fscil_lab as fl
from fscil_lab import devices
from fscil_lab.features.extract import full_precision
from fscil_lab.training import step
from fscil_lab.training.runtime import Runtime


def test_everything_runs_on_a_pretend_device(shared):
    script, tests = Path(__file__).with_name("on_pretend_device.py"), Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": str(tests), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, script, shared / "tools"], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.fixture
def card(monkeypatch):
    def install(capability):
        for name, value in {
            "is_available": True,
            "device_count": 1,
            "get_device_capability": capability,
            "get_device_name": "a card",
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_120"],
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)

    return install


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_card_with_kernels_is_used(card, capability):
    card(capability)
    assert devices.pick_device().type == "cuda"
    with devices.default_device("cpu"):
        assert devices.pick_device().type == "cpu"


@pytest.mark.parametrize("capability", [(6, 1), (7, 0)])
def test_card_without_kernels_is_not(card, capability):
    card(capability)
    with pytest.warns(UserWarning, match="no kernels"):
        assert devices.pick_device().type != "cuda"
    with pytest.raises(fl.FscilError, match="no kernels"):
        devices.pick_device("cuda")


def test_full_precision_outranks_the_users_flags_and_restores_them():
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    with devices.setting(torch.backends, "fp32_precision", "tf32"):
        with full_precision():
            assert [backend.fp32_precision for backend in backends] == ["ieee"] * 2
        assert [backend.fp32_precision for backend in backends] == ["tf32"] * 2


def test_graphs_are_freed_when_training_ends(leaves, monkeypatch, tmp_path):
    graphs = []

    def capture(work):
        def replay():
            return work()

        graphs.append(weakref.ref(replay))
        return replay

    monkeypatch.setattr(step, "capture", capture)
    monkeypatch.setattr(Runtime, "graphs", True)
    gc.disable()
    try:
        fl.train(leaves, "baseline", "smoke", out=tmp_path, progress=False)
        assert [graph() for graph in graphs] == [None]
    finally:
        gc.enable()
