"""iCaRL, NC-FSCIL and LoRA against their equations, and what their runs store."""

import math

import pytest
import timm
import torch
from helpers import unit
from safetensors.torch import load_file
from torch import nn

import fscil_lab as fl
from fscil_lab.encoders import backbones, low_rank
from fscil_lab.features.extract import Embedder
from fscil_lab.methods import icarl, ncfscil
from fscil_lab.runs.evaluate import learner_for
from fscil_lab.training.trainer import Trainer


def test_herding_is_greedy_on_the_mean():
    features, picks = unit(12, 5), []
    for _ in range(6):
        left = [i for i in range(12) if i not in picks]
        picks.append(
            min(left, key=lambda i: (features[[*picks, i]].mean(0) - features.mean(0)).norm())
        )
    assert icarl.herd(features, 6) == picks
    assert sorted(icarl.herd(features, 99)) == list(range(12))


def test_icarl_loss_distils_old_outputs_and_learns_new_ones():
    logits, old, labels = torch.randn(4, 5), torch.randn(4, 3), torch.tensor([0, 3, 4, 2])
    total = 0
    for i in range(4):
        for c in range(5):
            p = 1 / (1 + math.exp(-logits[i, c]))
            target = 1 / (1 + math.exp(-old[i, c])) if c < 3 else float(labels[i] == c)
            total -= target * math.log(p) + (1 - target) * math.log(1 - p)
    assert icarl.sigmoid_loss(logits, labels, old).item() == pytest.approx(total / 4, rel=1e-5)


def test_icarl_keeps_to_its_budget_of_images(leaves):
    run = fl.train(leaves, fl.ICaRL(exemplars=120), "smoke", progress=False)
    session = learner_for(run, fl.features_of(run), None)
    first = session.network.exemplars
    for shots in run.benchmark.shots.reshape(4, 5, 5):
        session.learn(shots)
    kept = session.network.exemplars
    assert ([len(rows) for rows in first], [len(rows) for rows in kept]) == ([6] * 20, [3] * 40)
    assert all((now == then[:3]).all() for now, then in zip(kept, first, strict=False))
    assert [leaves.labels[rows].tolist() for rows in kept] == [[c] * 3 for c in range(40)]
    assert (run.result.setup.keeps, run.result.setup.class_bytes) == ("images", 3 * 3 * 16 * 16)


def test_frame_is_a_simplex_and_the_loss_is_dot_regression():
    frame, projected = ncfscil.simplex_frame(7, 9), torch.randn(7, 9)
    assert frame @ frame.T == pytest.approx(torch.eye(7) * 7 / 6 - 1 / 6, abs=1e-5)
    each = [(h @ e / h.norm() - 1) ** 2 / 2 for h, e in zip(projected, frame, strict=True)]
    assert ncfscil.dot_regression(projected, frame) == pytest.approx(sum(each) / 7)


@pytest.mark.parametrize("cut", [False, True])
def test_a_mixed_image_has_the_share_that_its_label_gets(cut):
    images = torch.stack([torch.full((3, 16, 16), 255), torch.zeros(3, 16, 16)]).byte()
    for _ in range(20):
        mixed, share = ncfscil.mixed_with_reverse(images, cut)
        assert mixed[0].mean().item() / 255 == pytest.approx(share, abs=1e-5)


def test_ncfscil_tunes_only_its_projection_later(leaves):
    run = fl.train(leaves, fl.NCFSCIL(mix_probability=0.8), "smoke", progress=False)
    assert run.network().projection.frame.shape == (40, 512)
    assert {name.split(".")[1] for name in run.later_sessions()} == {"projection"}


@pytest.mark.parametrize("name", ["finetune", "pass", "icarl", "ncfscil", "joint"])
def test_evaluating_again_trains_nothing(leaves, name, monkeypatch):
    run = fl.train(leaves, name, "smoke", progress=False)
    monkeypatch.setattr(Trainer, "fit", None)
    assert fl.evaluate(run.folder) == run.result
    with pytest.raises(TypeError, match="not callable"):  # other shots are another matter
        fl.evaluate(run.folder, draws=2)


def test_low_rank_layer_adds_its_product_and_merges():
    layer, x = low_rank.LowRankLinear(frozen := nn.Linear(6, 4), 2), torch.randn(3, 6)
    assert layer(x).equal(frozen(x))
    nn.init.normal_(layer.lora_b)
    expected = x @ (frozen.weight + layer.lora_b @ layer.lora_a).T + frozen.bias
    torch.testing.assert_close((layer(x), layer.merge()(x)), (expected, expected))


@pytest.mark.parametrize("method", [fl.LoRA, fl.LoRAMoTiC, fl.LoRASSFE])
def test_lora_trains_and_stores_its_updates_alone(leaves, method, monkeypatch):
    def published(name, **size):  # seeded weights in place of a download
        with torch.random.fork_rng():
            torch.manual_seed(7)
            return timm.create_model(name, num_classes=0, **size)

    monkeypatch.setattr(backbones, "pretrained_timm_model", published)
    run = fl.train(leaves, method(pretrained=True, backbone="test_vit"), "smoke", progress=False)
    stored = load_file(run.folder / "encoder.safetensors")
    assert {name.rpartition(".")[2] for name in stored} == {"lora_a", "lora_b"}
    assert all(tensor.abs().sum() > 0 for tensor in stored.values())
    assert fl.evaluate(run.folder) == run.result
    encoder, images = fl.Run(run.folder).encoder, torch.randint(256, (2, 3, 32, 32)).byte()
    merged = Embedder(encoder, torch.device("cpu"))(images)[:, 0]
    torch.testing.assert_close(merged, encoder(images), atol=1e-4, rtol=0)
