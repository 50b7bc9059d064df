"""Each loss and its gradient against a literal, loop-by-loop reading of its equation."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import unit
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab.methods import motic_losses
from fscil_lab.methods.building import build_encoder, build_network
from fscil_lab.methods.momentum import KeyQueue, QueueBatch
from fscil_lab.methods.parts import CosineClassifier, virtual_labels
from fscil_lab.training.network import Network


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


def literal_ce(features, labels, weights, scale):
    terms = []
    for view in features:
        for f, y in zip(view, labels, strict=True):
            exps = [torch.exp(scale * cos(f, w)) for w in weights]
            terms.append(-torch.log(exps[y] / sum(exps)))
    return sum(terms) / len(terms)


def literal_ssc(queries, keys, queue, temperature):
    terms = []
    for view in queries:
        for q, own in zip(view, keys, strict=True):
            positive = torch.exp(q @ own / temperature)
            negatives = sum(torch.exp(q @ k / temperature) for k, _ in queue)
            terms.append(-torch.log(positive / (positive + negatives)))
    return sum(terms) / len(terms)


def literal_moti(queries, labels, labelled_keys, per_query):
    of_views = []
    for view in queries:
        sets = [
            [q @ k for k, other in labelled_keys if other != y]
            for q, y in zip(view, labels, strict=True)
        ]
        if per_query:
            of_views.append(-sum(sum(s) / len(s) for s in sets if s) / len(sets))
        else:
            of_views.append(-sum(map(sum, sets)) / max(1, sum(map(len, sets))))
    return sum(of_views) / len(of_views) + 0 * queries.sum()


@given(
    seed=st.integers(0, 999),
    form=st.sampled_from(["released", "paper"]),
    earlier_batches=st.integers(0, 5),
    classes=st.integers(1, 4),
    temperature=st.sampled_from([0.01, 0.07, 1.0]),
    epoch=st.integers(0, 1),
)
def test_objective_and_gradients(seed, form, earlier_batches, classes, temperature, epoch):
    count, width, length, released = 4, 6, 10, form == "released"
    method = fl.MoTiC(form=form, temperature=temperature, lambda_ssc=0.3, lambda_moti=1.7)
    generator = np.random.default_rng(seed)
    queue, pushed = KeyQueue(length, width, classes).double(), []
    for step in range(earlier_batches + 1):
        keys, labels = (
            unit(count, width, seed=seed + step + 1),
            torch.tensor(generator.integers(classes, size=count)),
        )
        if step < earlier_batches:
            queue.push(keys, labels)
            pushed += zip(keys, labels, strict=True)

    features = (3 * unit(3 if released else 1, count, width, seed=seed)).requires_grad_()
    queries = torch.nn.functional.normalize(features[: 2 if released else 1], dim=-1)
    classifier = CosineClassifier(width, classes, 32).double()
    network = Network(None, classifier=classifier)
    ours = method.losses(
        QueueBatch(features, labels, torch.tensor(epoch), network, queries, keys, queue)
    )

    before, batch = pushed[-length:], list(zip(keys, labels, strict=True))
    others = (before + batch)[-length:] if released else before + batch
    started = epoch > 0 or not released
    literal = {
        "ce": literal_ce(features, labels, classifier.weight, 32),
        "ssc": 0.3 * literal_ssc(queries, keys, before, temperature),
        "moti": 1.7 * started * literal_moti(queries, labels, others, per_query=not released),
    }
    assert list(ours) == list(literal)
    for name in ours:
        torch.testing.assert_close(ours[name], literal[name])
        inputs = [features, classifier.weight] if name == "ce" else [features]
        gradients = [
            torch.autograd.grad(t[name], inputs, retain_graph=True) for t in (ours, literal)
        ]
        torch.testing.assert_close(*gradients)


def test_contrast_in_blocks_at_the_papers_temperature_in_float32():
    queries = unit(2, 8, 16).abs().float().requires_grad_()
    keys, queue = queries[0].detach(), unit(5000, 16, seed=1).abs().float()
    filled = torch.arange(5000) < 3000
    ours = motic_losses.self_supervised_contrast(queries, keys, queue, filled, 0.01)
    logits = torch.cat([(queries * keys).sum(-1, keepdim=True), queries @ queue[:3000].T], -1)
    plain = -(logits.double() / 0.01).log_softmax(-1)[..., 0].mean()
    assert ours.item() == pytest.approx(plain.item(), rel=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, queries) for x in (ours, plain)), atol=1e-3, rtol=1e-3
    )


def test_virtual_labels_do_not_wrap():
    assert virtual_labels(torch.tensor([0, 99]), 4).tolist() == [0, 1, 2, 3, 396, 397, 398, 399]


@pytest.mark.parametrize("rotations", [2, 4])
def test_one_step_follows_the_released_order(leaves, rotations):
    method = fl.MoTiC(
        rotations=rotations, views=3, queue_size=50, key_momentum=0.9, backbone="resnet8"
    )
    network = build_network(method, 20)
    images = torch.from_numpy(leaves.images.squares(leaves.base[:3], 32)[0]).permute(0, 3, 1, 2)
    views = method.draw_views(images, np.ones(3), np.random.default_rng(0))
    assert not torch.equal(views[:, 0], views[:, 1])
    for m in range(rotations):
        assert torch.equal(views[:, :, m], views[:, :, 0].rot90(m * 4 // rotations, (-2, -1)))

    labels = torch.tensor([5, 0, 7])
    batch = method.encode(network, views, labels, torch.tensor(1))
    assert batch.labels.tolist() == [y * rotations + m for y in (5, 0, 7) for m in range(rotations)]
    keys = deepcopy(network.key_encoder)(views[:, 2].flatten(0, 1))
    torch.testing.assert_close(batch.keys, keys / keys.norm(dim=1, keepdim=True))
    torch.testing.assert_close(
        batch.queries, batch.features[:2] / batch.features[:2].norm(dim=2, keepdim=True)
    )
    assert batch.queries.requires_grad
    assert not batch.keys.requires_grad

    follower = network.key_encoder.network.conv1.weight
    with torch.no_grad():
        old = follower.clone()
        network.encoder.network.conv1.weight += 1
        method.after_step(batch)
    torch.testing.assert_close(follower, 0.9 * old + 0.1 * (old + 1))
    assert torch.equal(network.queue.keys[network.queue.filled], batch.keys)


def test_each_switch_of_table_4(leaves):
    def run(**switches):
        return fl.train(leaves, fl.MoTiC(**switches), "smoke", progress=False)

    full = run()
    assert (list(full.curves), full.encoder.rotations) == (["ce", "ssc", "moti"], 2)
    assert list(run(ssc=False).curves) == ["ce", "moti"]
    assert list(run(moti=False).curves) == ["ce", "ssc"]
    assert run(virtual=False).encoder.rotations == 1
    assert run(projector=True).parameters == full.parameters + 2 * (64 * 64 + 64)


def test_published_settings_and_schedule():
    cifar, mini, cub = (
        fl.MoTiC().resolve("paper", d) for d in ("cifar100", "miniimagenet", "cub200")
    )
    assert sum(p.numel() for p in build_encoder(cifar).parameters()) == 271_824
    facts = [
        (
            m.epochs,
            m.batch_size,
            m.lambda_ssc,
            m.lambda_moti,
            m.temperature,
            m.queue_size,
            m.rotations,
        )
        for m in (cifar, mini, cub)
    ]
    assert facts == [
        (200, 128, 0.1, 2.5, 0.01, 65536, 2),
        (200, 128, 0.1, 1.5, 0.03, 8192, 4),
        (70, 64, 0.01, 2.5, 0.07, 8192, 2),
    ]
    for e in range(200):
        literal = (e + 1) / 10 if e < 10 else (1 + math.cos(math.pi * (e - 10) / 190)) / 2
        assert cifar.lr_multiplier(e, 0.7) == pytest.approx(literal)


def test_given_settings_win_over_the_preset_even_at_their_default():
    assert fl.MoTiC(lambda_moti=2.5).resolve("paper", "miniimagenet").lambda_moti == 2.5
    assert fl.MoTiC(image_size=448).resolve("paper", "cub200").test_resize == 512


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lamda_moti": 1}, "Did you mean lambda_moti"),
        ({"epochs": -1}, "epochs=-1"),
        ({"lr": "nan"}, "finite"),
        ({"form": "code"}, "'released' or 'paper'"),
        ({"rotations": 3}, "1, 2 or 4"),
        ({"backbone": "vgg"}, "resnet20"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(fl.FscilError, match=words):
        fl.MoTiC(**settings)
