import math
import warnings

import numpy as np
import pytest
import torch
from helpers import same_weights, unit
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab.encoders import backbones
from fscil_lab.methods import simsiam, ssfe
from fscil_lab.methods.parts import CosineClassifier
from fscil_lab.runs.stages import untrained_network
from fscil_lab.training.callbacks import Callback
from fscil_lab.training.network import Network


@given(st.integers(0, 999), st.integers(1, 5))
def test_simsiam_loss_and_stop_gradient(seed, count):
    p, z = (2 * unit(2, count, 6, seed=seed + i).requires_grad_() for i in (0, 1))

    def g(a, b):
        return -(a @ b) / (a.norm() * b.norm())

    literal = sum(g(p[0, i], z[1, i]) / 2 + g(p[1, i], z[0, i]) / 2 for i in range(count)) / count
    ours = simsiam.simsiam_loss(p, z)
    torch.testing.assert_close(ours, literal)
    to_p, to_z = torch.autograd.grad(ours, [p, z], allow_unused=True)
    torch.testing.assert_close(to_p, torch.autograd.grad(literal, p)[0])
    assert to_z is None


@given(st.integers(0, 999))
def test_both_distillation_terms(seed):
    v, t = (3 * unit(4, 6, seed=seed)).requires_grad_(), (3 * unit(4, 6, seed=seed + 1)).relu()
    entries = [
        t[i, j] * (math.log(t[i, j]) - v[i, j]) for i in range(4) for j in range(6) if t[i, j]
    ]
    divergence = 0
    for i in range(4):
        p, r = t[i].exp() / t[i].exp().sum(), v[i].exp() / v[i].exp().sum()
        divergence += sum(p[j] * (p[j].log() - r[j].log()) for j in range(6)) / 4
    for name, literal in (("released", abs(sum(entries) / 24)), ("kl", divergence)):
        ours = ssfe.DISTILLATIONS[name](v, t)
        torch.testing.assert_close(ours, literal)
        torch.testing.assert_close(torch.autograd.grad(ours, v), torch.autograd.grad(literal, v))
    assert ssfe.kl_distillation(t, t) == pytest.approx(0, abs=1e-12)
    assert ssfe.released_distillation(t, t) > 0


def test_equation_3():
    v, t, labels = unit(1, 3, 5), unit(1, 3, 5, seed=1).abs(), torch.tensor([0, 1, 1])
    classifier = CosineClassifier(5, 2, 16).double()
    batch = ssfe.SSFEBatch(v, labels, torch.tensor(0), Network(None, classifier=classifier), t)
    terms = fl.SSFE(distillation="kl").losses(batch)
    literal = 0
    for mixed, y in zip(0.8 * v[0] + 0.2 * t[0], labels, strict=True):
        exps = [torch.exp(16 * mixed @ w / mixed.norm() / w.norm()) for w in classifier.weight]
        literal -= torch.log(exps[y] / sum(exps)) / 3
    torch.testing.assert_close(terms["ce"], literal)
    torch.testing.assert_close(terms["kd"], 0.9 * ssfe.kl_distillation(v[0], t[0]))
    assert list(fl.SSFE(kd=False).losses(batch)) == ["ce"]


def test_with_its_teacher_weighted_out_it_is_the_baseline(leaves):
    def encoder(method):
        return fl.train(leaves, method, "smoke", seed=3, progress=False).encoder

    baseline = encoder(fl.Baseline())
    assert same_weights(encoder(fl.SSFE(beta=1, gamma=0, alpha=0)), baseline)
    assert same_weights(encoder(fl.SSFE(teacher="none")), baseline)
    assert not same_weights(encoder(fl.SSFE()), baseline)


def test_teacher_is_trained_once_for_many_students(leaves):
    class Stages(Callback):
        def update(self, log):
            stages.add(log.title)

    for settings, seed, teaches in (
        ({}, 0, True),
        ({"alpha": 0.5, "lr": 0.01}, 1, False),
        ({"teacher_shots": 1}, 0, True),
    ):
        stages = set()
        fl.train(leaves, fl.SSFE(teacher_seed=77, **settings), "smoke", seed, progress=Stages())
        assert ("SimSiam teacher" in stages) == teaches


def test_teacher_stays_frozen_and_out_of_the_count():
    method = fl.SSFE().resolve("paper", "plantvillage")
    teacher, network = method.first_stage(0).method, untrained_network(method, 23)
    assert not any(module.training for module in network.train().teacher.modules())
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) == 11_176_512 + 23 * 512
    assert (teacher.backbone, teacher.momentum, teacher.milestones) == ("resnet50", 0, (20, 40))


@pytest.mark.parametrize(
    ("dataset", "each", "images"), [("plantvillage", 100, 10), ("cotton", 5, 5)]
)
def test_episodes(dataset, each, images):
    teacher = fl.SSFE().resolve("paper", dataset).first_stage(0).method
    labels = np.arange(20 * each) // each
    batches = teacher.batches(labels, np.random.default_rng(0))
    assert np.shape(batches) == (100, 5 * images)
    for batch in batches:
        assert len(set(batch)) == len(batch)
        assert np.unique(labels[batch], return_counts=True)[1].tolist() == [images] * 5


def test_collapse_monitor():
    assert simsiam.spread(unit(2, 500, 64)) == pytest.approx(1, abs=0.02)
    collapsed = simsiam.spread(1 + 1e-3 * unit(2, 500, 64)).item()
    method = fl.SSFE().resolve("smoke", "leaves")
    student, teacher = (untrained_network(m, 2) for m in (method, method.first_stage(0).method))
    with pytest.warns(UserWarning, match="collapsed"):
        method.take_over(student, teacher, {"spread": collapsed})
    with warnings.catch_warnings(action="error"):
        method.take_over(student, teacher, {"spread": 0.9})


def test_absent_pretrained_weights_never_become_random(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)  # and offline
    with pytest.raises(fl.FscilError, match=r"resnet18\.tv_in1k"):
        backbones.build_backbone("resnet18", 224, pretrained=True)


@pytest.mark.parametrize("preset", ["quick", "paper", "fast"])
def test_asking_for_imagenet_weights_brings_a_rate_that_keeps_them(preset):
    method = fl.SSFE(pretrained=True).resolve(preset, "cotton")
    assert (method.backbone, method.optimizer, method.encoder_lr) == ("resnet18", "sgd", 0.002)
