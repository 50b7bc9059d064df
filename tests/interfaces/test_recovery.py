"""Interruptions, the cache and limits: nobody gets stuck, and nothing is lost."""

import csv
import io
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import picture, write_folder
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fscil_lab as fl
from fscil_lab import paths, storage
from fscil_lab.cli import app
from fscil_lab.evaluation.metrics import plus_minus
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.tables import Table


def interrupted(action, at_write):
    """Whether Ctrl-C came in time."""
    real, writes = os.fsync, iter(range(10**6))

    def fsync(descriptor):
        if next(writes) == at_write:
            raise KeyboardInterrupt
        real(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        try:
            action()
        except KeyboardInterrupt:
            return True
    return False


@given(st.lists(st.integers(0, 6), min_size=1, max_size=3))
def test_interrupted_export_is_no_shorter_protocol_and_can_be_repeated(
    leaves, tmp_path_factory, stops
):
    folder = tmp_path_factory.mktemp("lists")
    for stop in stops:
        assert interrupted(lambda: leaves.export(folder), stop)
        with pytest.raises(fl.FscilError, match="session_1"):
            fl.benchmark("leaves", lists=folder)
    leaves.export(folder)
    assert fl.benchmark("leaves", lists=folder).protocol == leaves.protocol


@given(st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_interrupted_figures_can_be_repeated(tmp_path_factory, stops):
    folder = tmp_path_factory.mktemp("figures")
    for stop in stops:
        assert interrupted(lambda: fl.papers.export(folder, names=["ssfe_table8"]), stop)
    fl.papers.export(folder, names=["ssfe_table8"])
    assert len(list(folder.iterdir())) == 4


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_LAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_damaged_teacher_is_made_again(leaves, cache):
    first = fl.train(leaves, "ssfe", "smoke", progress=False)
    os.truncate(next(cache.rglob("network.safetensors")), 999)
    assert (
        fl.train(leaves, "ssfe", "smoke", out=cache / "again", progress=False).result
        == first.result
    )


@pytest.mark.parametrize("stop", range(2))
def test_image_cache_grows_by_one_photo_and_survives_interruption(photos, cache, stop):
    def squares():
        made = fl.benchmark(photos)
        pixels, _, slots = made.images.squares(np.arange(len(made.labels)), 16)
        return dict(zip(made.images.ids, map(bytes, pixels[slots]), strict=True))

    before = squares()
    picture(0, 99).save(photos / "class 1/a new one.png")
    fl.benchmark(photos)
    assert interrupted(squares, stop)
    assert before.items() < squares().items()
    (pack,) = cache.rglob("*.rgb")
    assert pack.stat().st_size == 61 * 3 * 16**2
    os.truncate(pack, 999)
    assert before.items() < squares().items()


def test_partial_file_of_a_killed_process_is_cleared(tmp_path):
    script = (
        "import os, sys, pathlib; from fscil_lab import storage; os.fsync = lambda _: os._exit(9);"
    )
    script += "storage.write_bytes(pathlib.Path(sys.argv[1]), b'x')"
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"])
    assert len(list(tmp_path.glob("*.partial"))) == 1
    with storage.atomic(tmp_path / "b"):  # a living writer's is left alone
        storage.write_bytes(tmp_path / "c", b"x")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c"]


def test_replacing_waits_for_a_file_that_is_held(tmp_path, monkeypatch):
    real, refusals = Path.replace, [PermissionError()] * 2

    def held(partial, path):
        if refusals:
            raise refusals.pop()
        real(partial, path)

    monkeypatch.setattr(Path, "replace", held)
    storage.write_bytes(tmp_path / "a", b"x")
    assert (tmp_path / "a").read_bytes() == b"x"


def test_pruning_keeps_runs_and_data(photos, cache):
    run = fl.train(photos, "baseline", "smoke", progress=False)
    storage.write_bytes(cache / "data/mine.tar", bytes(3_000_000))
    shown = CliRunner().invoke(app, ["cache"]).stdout
    assert "3.0 MB  data" in shown
    assert "images" in shown
    assert "images" not in CliRunner().invoke(app, ["cache", "--prune"]).stdout
    assert (cache / "data/mine.tar").exists()
    assert fl.evaluate(run.folder) == run.result


def test_data_sets_default_to_outside_the_cache_and_are_still_found_in_it(
    cache, tmp_path, monkeypatch
):
    monkeypatch.delenv("FSCIL_LAB_DATA")
    monkeypatch.setattr(paths, "user_data_path", lambda *_, **__: tmp_path / "kept")
    with pytest.raises(fl.FscilError, match=r"is not in \S*kept"):
        fl.benchmark("plantvillage")
    write_folder(cache / "data/PlantVillage", [f"Crop{n}___healthy" for n in range(38)], 7)
    assert fl.available("plantvillage")
    assert len(fl.benchmark("plantvillage").classes) == 38


def test_cache_that_cannot_be_written_says_what_to_set(photos, cache):
    cache.touch()
    with pytest.raises(fl.FscilError, match="FSCIL_LAB_CACHE"):
        fl.benchmark(photos)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("motic", {"queue_size": 10**10}),
        ("motic", {"epochs": 10**12}),
        ("motic", {"image_size": 2048}),
        ("closer", {"views": 10**6}),
        ("fact", {"virtual_classes": 10**9}),
        ("cec", {"meta_episodes": 10**9}),
        ("sppr", {"tasks": 10**9}),
    ],
)
def test_absurd_sizes_are_refused_before_memory_is_spent(leaves, tmp_path, name, settings):
    from fscil_lab.methods import as_method

    tracemalloc.start()
    with pytest.raises(fl.FscilError, match=r"less than or equal|limit"):
        fl.train(leaves, as_method(name).replace(**settings), "smoke", out=tmp_path, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert not list(tmp_path.iterdir())


@given(st.lists(st.floats(-99, 99), min_size=1, max_size=3))
def test_signed_numbers_stay_numbers_in_a_spreadsheet(values):
    cell = plus_minus(np.array(values), "+")
    table = Table({"class": ["-rose", "+1"], "gain": [None, cell], "plain": [-1.5, 2]})
    first, second = csv.DictReader(io.StringIO(table.spreadsheet().decode("utf-8-sig")))
    assert (first["class"], second["class"], first["plain"], first["gain"]) == (
        "'-rose",
        "'+1",
        "-1.5",
        "",
    )
    assert float(second["gain"]) == pytest.approx(np.mean(values), abs=0.0051)
    assert ("gain ±" in second) == (len(values) > 1)


def test_fecam_needs_no_square_matrix_for_wide_features():
    features = torch.randn(3 * 20, 1, 2048)
    prepared = fl.FeCAM().prepare(BaseClasses(lambda: features, torch.arange(60) % 3))
    held = sum(tensor.numel() for gaussian in prepared for tensor in vars(gaussian).values())
    assert held < 1.2 * features.numel()


def test_cka_takes_any_array_or_says_why_not():
    import pandas as pd

    x = np.random.default_rng(0).integers(9, size=(20, 5))
    assert fl.analysis.cka(pd.DataFrame(x), x[:, ::-1].tolist()) == pytest.approx(1)
    assert fl.analysis.cka(torch.tensor(x).half().requires_grad_(), x[:, ::-1]) == pytest.approx(1)
    for y, why in ((x[1:], "same 2 or more"), (x * np.nan, "NaN")):
        with pytest.raises(fl.FscilError, match=why):
            fl.analysis.cka(x, y)
