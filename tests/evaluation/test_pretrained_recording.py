"""A frozen pretrained encoder's recording: small, faithful, and of use with no network."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fscil_lab as fl
from fscil_lab.encoders import backbones
from fscil_lab.features import recording_files, recordings
from fscil_lab.features.fixed_point import packed, unpacked
from fscil_lab.features.recordings import FrozenRecording
from fscil_lab.paths import bundled

VIT = "cifar100/vit-base"


@pytest.fixture(autouse=True)
def no_weights(monkeypatch):
    def refuse(name, **_):
        raise backbones.WeightsUnavailable(f"{name} was asked for")

    monkeypatch.setattr(backbones, "pretrained_timm_model", refuse)


@given(st.sampled_from([(8, 1e-4), (100, 0.03), (600, 0.06)]), st.integers(0, 99))
def test_fixed_point_stays_close(case, seed):
    (width, most), generator = case, torch.Generator().manual_seed(seed)
    features = 5 + torch.randn(50, 2, width, generator=generator)
    features[..., 0] = 3  # a dead channel
    assert (unpacked(packed(features)) - features).abs().max() < most


def test_an_outlying_value_is_not_cut_off():
    features = torch.randn(200, 1, 600, generator=torch.Generator().manual_seed(0))
    features[7, 0, 3] = 90
    assert unpacked(packed(features))[7, 0, 3] == pytest.approx(90, abs=0.5)


def test_data_stays_under_45_megabytes():
    assert sum(path.stat().st_size for path in bundled("data").rglob("*.*")) < 45e6


def test_recording_scores_as_the_images_do(cifar, tmp_path, monkeypatch):
    pixels = fl.Encoder.of(nn.Flatten(), 14, name="pixels", pretraining="nothing much")
    monkeypatch.setattr(recording_files, "class_token", lambda name: pixels)
    recording_files.record_frozen(tmp_path / "pixels", "pixels", 6, cifar, {})
    recorded = fl.evaluate(FrozenRecording("cifar100/pixels", tmp_path / "pixels"))
    direct = fl.evaluate(pixels, cifar.subset(train=6), head="lda")
    assert recorded.last == pytest.approx(direct.last, abs=0.3)
    assert (recorded.predictions[-1] == direct.predictions[-1]).mean() > 0.85
    assert (recorded.setup.split, recorded.setup.pretraining) == (
        direct.setup.split,
        "nothing much",
    )


def test_vit_base_is_scored_and_quoted_against_offline():
    result = fl.evaluate(VIT, draws=2)
    assert (result.setup.head, result.sessions[-1].images) == ("lda", 10_000)
    assert result.last >= 85
    assert "only 75 images of each base class" in result.caption
    assert result.setup.parameters == pytest.approx(86e6, rel=0.01)
    table = fl.compare([result, "cifar100/motic"], quoted=["PriViLege", "CEC"])
    rows = list(zip(table["group"], table["model"], strict=True))
    assert rows == [(1, "vit-base"), (1, "PriViLege"), (2, "MoTiC"), (2, "CEC")]


def test_a_redraw_equals_scoring_those_shots_afresh():
    features = fl.features_of(VIT)
    redrawn = fl.evaluate(features, head="lda", draws=2).draws[1]
    features.benchmark = features.benchmark.with_shots(seed=1)
    assert fl.evaluate(features, head="lda").sessions == redrawn


def test_what_needs_the_network_asks_for_it():
    assert VIT in recordings.names()
    with pytest.raises(fl.FscilError, match=r"vit_base_patch16_224.* was asked for"):
        fl.Classifier(VIT)
    with pytest.raises(fl.FscilError, match="no mirrored features"):
        fl.evaluate(VIT, mirror=True)
    with pytest.raises(fl.FscilError, match="mirrored features alone"):
        fl.evaluate("cifar100/fast", head="ncm")


def test_imagenet_overlap_counts_whole_names():
    result = fl.evaluate("cifar100/ce")
    names = ("Tiger_Shark", "no such beast", "oak tree") * 20 + ("zebra", "tig") * 20
    table = fl.analysis.imagenet_overlap(type(result)(**vars(result) | {"classes": names}))
    assert table.to_numpy().tolist() == [["base", 60, 20, 40], ["new", 40, 20, 20]]
