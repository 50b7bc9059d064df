"""What sets each comparison method apart, against a plain calculation."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import StopAt, cli, same_weights, unit

import fscil_lab as fl
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.images.augment import cutout
from fscil_lab.images.transform import TestTransform
from fscil_lab.methods import METHODS, cec, fact, pass_, savc, sppr
from fscil_lab.methods.building import build_network
from fscil_lab.methods.momentum import KeyQueue, QueueBatch
from fscil_lab.methods.parts import CosineClassifier
from fscil_lab.runs.evaluate import learner_for
from fscil_lab.training import loop
from fscil_lab.training.callbacks import Stopped
from fscil_lab.training.network import Batch, Network

EPOCH = torch.tensor(0)


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


def ce(logits, target, without=None):
    return -logits[target] + torch.log(sum(x.exp() for c, x in enumerate(logits) if c != without))


def learner_of(run):
    return learner_for(run, fl.features_of(run), None)


@pytest.mark.parametrize("name", METHODS)
def test_stored_run_gives_its_stored_result(leaves, name):
    run = fl.train(leaves, name, "smoke", progress=False)
    assert fl.evaluate(run.folder) == run.result
    assert [s.classes for s in run.result.sessions] == [20, 25, 30, 35, 40]
    assert fl.evaluate(run, head="ncm").setup.head == "ncm"
    assert not list(run.folder.glob("checkpoint*"))


@pytest.mark.parametrize("name", METHODS)
def test_trains_on_five_images_a_class_and_one_shot(photos, name):
    benchmark = fl.benchmark(photos, base=4, ways=1, shots=1).subset(5)
    assert len(fl.train(benchmark, name, "smoke", progress=False).result.sessions) == 3


@pytest.mark.parametrize("dataset", ["cifar100", "cub200", "cotton", "folder"])
@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
def test_every_preset_resolves(dataset, preset):
    for method in METHODS.values():
        resolved = method().resolve(preset, dataset)
        assert method(**json.loads(resolved.model_dump_json())) == resolved


def test_fine_tuning_forgets_and_joint_training_bounds():
    small = fl.benchmark("leaves", base=10, ways=5, sessions=2)
    methods = [fl.FineTune(session_steps=60), fl.Baseline(), fl.Joint()]
    tuned, frozen, joint = (
        fl.train(small, m.replace(image_size=20, epochs=10), progress=False).result for m in methods
    )
    assert tuned.sessions[-1].base < tuned.sessions[0].base / 4
    assert frozen.sessions[-1].base > frozen.sessions[0].base * 0.8
    assert joint.last > frozen.last > tuned.last


def test_later_sessions_resume_too(leaves, tmp_path, monkeypatch):
    class StopInSession2(StopAt):
        def update(self, log):
            if log.title.endswith("session 2"):
                super().update(log)

    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    with pytest.raises(Stopped):
        fl.train(leaves, "joint", "smoke", out=tmp_path, progress=StopInSession2(3))
    resumed = fl.train(leaves, "joint", "smoke", out=tmp_path, progress=False)
    assert resumed.result == fl.train(leaves, "joint", "smoke", progress=False).result


@pytest.mark.parametrize(
    ("method", "old_images"),
    [(fl.FineTune(), 0), (fl.PASS(), 0), (fl.Joint(new_images="shots"), 160)],
    ids=repr,
)
def test_which_images_a_later_session_trains_on(leaves, monkeypatch, method, old_images):
    learner, used = learner_of(fl.train(leaves, method, "smoke", progress=False)), []
    monkeypatch.setattr(learner, "fit", lambda method, rows: used.extend(rows))
    learner.learn(leaves.shots[:5])
    assert sum(leaves.labels[used] < 20) == old_images
    assert {row for row in used if leaves.labels[row] >= 20} == set(leaves.shots[:5].ravel())


def test_closer():
    features, labels = 2 * unit(3, 4, 5), torch.tensor([0, 1, 1, 2])
    network = Network(None, classifier=CosineClassifier(5, 3, 32).double())
    terms = fl.CLOSER().losses(Batch(features, labels, EPOCH, network))
    every = [(v, i) for v in range(3) for i in range(4)]
    contrast, between = [], []
    for a in every:
        total = sum(torch.exp(32 * cos(features[a], features[b])) for b in every if b != a)
        contrast += [
            total.log() - 32 * cos(features[a], features[b])
            for b in every
            if b != a and b[1] == a[1]
        ]
        between += [cos(features[a], features[b]) for b in every if labels[b[1]] != labels[a[1]]]
    torch.testing.assert_close(terms["ssc"], 0.1 * sum(contrast) / len(contrast))
    torch.testing.assert_close(terms["inter"], -sum(between) / len(between))


def test_savc_contrast_uses_the_labels():
    queries, keys, labels = unit(2, 3, 4), unit(3, 4, seed=1), torch.tensor([0, 1, 2])
    queue, queued = (
        KeyQueue(9, 4, 3).double(),
        list(zip(unit(5, 4, seed=2), [0, 0, 1, 1, 1], strict=True)),
    )
    queue.push(torch.stack([k for k, _ in queued]), torch.tensor([y for _, y in queued]))
    ours = savc.supervised_contrast(
        QueueBatch(None, labels, EPOCH, None, queries, keys, queue), 0.5
    )
    for view in range(2):
        literal = 0
        for q, own, y in zip(queries[view], keys, labels, strict=True):
            positives = [own] + [k for k, other in queued if other == y]
            negatives = [k for k, other in queued if other != y]
            terms = [
                math.log(1 + sum(math.exp((q @ n - q @ p) / 0.5) for n in negatives))
                for p in positives
            ]
            literal += np.mean(terms) / 3
        assert ours[view].item() == pytest.approx(literal)


def test_savc_classifies_a_plain_view_of_its_own(leaves):
    method = fl.SAVC(backbone="resnet8", crop="plain", image_size=48).resolve("paper", "leaves")
    images = leaves.images.read(leaves.base[:4], TestTransform(48, 48))
    views = method.draw_views(images, np.ones(4), np.random.default_rng(0))
    assert views.shape == (4, 2 + 4 + 1, 2, 3, 48, 48)
    for image, plain in zip(images, views[:, -1, 0], strict=True):  # no jitter: at most a flip
        assert torch.equal(plain, image) or torch.equal(plain, image.flip(-1))
    network = build_network(method, 20).eval()
    batch = method.encode(network, views, torch.arange(4), EPOCH)
    torch.testing.assert_close(batch.features[0], network.encoder(views[:, -1].flatten(0, 1)))
    assert len(batch.queries) == 1 + 4


def test_savc_with_twelve_virtual_images(leaves):
    method = fl.SAVC(rotations=4, permute_colours=True, classifier_view="separate", epochs=1)
    run = fl.train(leaves, method, "smoke", progress=False)
    pixels = leaves.images.read(leaves.test[:1], run.encoder.transform)
    literal = [
        run.encoder(pixels[:, order].rot90(quarters, (2, 3)))[0]
        for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1])
        for quarters in range(4)
    ]
    torch.testing.assert_close(fl.features_of(run.folder)[leaves.test[:1]][0], torch.stack(literal))


def test_fact_starts_its_virtual_losses_late(leaves):
    curves = fl.train(leaves, fl.FACT(virtual_from=0.5), "smoke", progress=False).curves
    for term in ("reserve", "forecast", "recall"):
        assert (curves[term] > 0).tolist() == [False] * 5 + [True] * 5


def test_fact_losses_and_inference():
    torch.manual_seed(0)
    classifier = fact.ReservingClassifier(8, 4, 3, 16).double()
    assert classifier.allowed.sum(0).tolist() == [3, 3, 3]
    network, labels = Network(None, classifier=classifier), torch.tensor([0, 3])
    features, mixtures = unit(1, 2, 8), unit(1, 8, seed=1)
    terms = fl.FACT(lambda_virtual=1).losses(
        fact.FACTBatch(features, labels, EPOCH, network, mixtures)
    )
    real, (mixed,) = classifier(features[0]), classifier(mixtures)
    best = [
        max((c for c in range(4, 7) if classifier.allowed[y, c - 4]), key=row.__getitem__)
        for row, y in zip(real, labels, strict=True)
    ]
    virtual, known = max(range(4, 7), key=mixed.__getitem__), max(range(4), key=mixed.__getitem__)
    literal = {
        "ce": sum(ce(row[:4], y) for row, y in zip(real, labels, strict=True)) / 2,
        "reserve": sum(map(ce, real, best, labels)) / 2,
        "forecast": ce(mixed, virtual),
        "recall": ce(mixed, known, without=virtual),
    }
    torch.testing.assert_close(terms, literal)

    base, shots, query = unit(4, 1, 8, seed=2), unit(1, 5, 1, 8, seed=3), unit(1, 1, 8, seed=4)
    scores = fact.FACTHead(network=network).scores(
        BaseClasses(lambda: base, torch.arange(4)), shots, query
    )
    means, f = [*base[:, 0], shots[0, :, 0].mean(0)], query[0, 0]
    direct = torch.stack([16 * cos(f, w) for w in means]).softmax(0)
    via = torch.stack(
        [sum(cos(f, p) * cos(p, w) for p in classifier.weight[4:]) for w in means]
    ).softmax(0)
    torch.testing.assert_close(scores[0], 0.9 * direct + 0.1 * via)


def test_cutout_covers_one_square():
    holes = (
        cutout(torch.zeros(200, 3, 32, 32, dtype=torch.uint8), 16, np.random.default_rng(0))[:, 0]
        > 0
    )
    assert torch.equal(holes.sum((1, 2)), holes.any(1).sum(1) * holes.any(2).sum(1))
    assert 64 <= holes.sum((1, 2)).min() < holes.sum((1, 2)).max() == 256


def test_cec_attention_over_prototypes_and_one_query():
    torch.manual_seed(0)
    evolve, means, queries = cec.Evolve(6).double(), unit(4, 6), unit(3, 6, seed=1)
    wq, wk, wv = evolve.qkv.weight.chunk(3)
    for query, ours in zip(queries, evolve(means, queries), strict=True):
        x = torch.cat([means, query[None]])
        adapted = evolve.norm(
            x + evolve.out(((x @ wq.T) @ (x @ wk.T).T / 6**0.5).softmax(1) @ (x @ wv.T))
        )
        torch.testing.assert_close(ours, torch.stack([cos(adapted[-1], w) for w in adapted[:-1]]))


def test_cec_turns_whole_classes_and_keeps_batchnorm_frozen(leaves):
    method = fl.CEC().resolve("smoke", "leaves").sized_for(np.arange(200) % 20)
    images = torch.from_numpy(leaves.images.squares(leaves.base[: 15 * 6], 16)[0]).permute(
        0, 3, 1, 2
    )
    views = method.draw_views(images, np.ones(90), np.random.default_rng(0)).unflatten(0, (15, 6))
    turns = [[k for k in range(4) if torch.equal(c[:, 0].rot90(k, (2, 3)), c[:, 1])] for c in views]
    assert {turn for (turn,) in turns} == {1, 2, 3}
    evolved, plain = (
        fl.train(leaves, m, "smoke", progress=False).encoder for m in ("cec", "baseline")
    )
    assert not same_weights(evolved, plain)
    assert torch.equal(evolved.network.bn1.running_mean, plain.network.bn1.running_mean)


def test_sppr_scores_joined_pairs_and_refines_old_prototypes():
    torch.manual_seed(0)
    relation, features = sppr.Relation(6, 3, 0.5).double().eval(), 3 * unit(2, 6)
    assert not relation.prototypes.any()
    relation.prototypes.data = 2 * unit(3, 6, seed=5)
    pairs = [
        torch.cat([F.normalize(f, dim=0), F.normalize(w, dim=0)])
        for f in features
        for w in relation.prototypes
    ]
    literal = relation.rest(relation.first(torch.stack(pairs))).view(2, 3)
    torch.testing.assert_close(relation(features, relation.prototypes), literal)
    head, shots = (
        sppr.SPPRHead(network=Network(None, relation=relation), ways=1),
        unit(2, 5, 1, 6, seed=1),
    )
    before, after = (head.scores(None, shots[:n], features[:, None]) for n in (0, 2))
    torch.testing.assert_close(before, relation(features, relation.prototypes))
    # One head of attention without biases, over all five prototypes and the three base ones again.
    x = torch.cat([relation.prototypes, shots[:, :, 0].mean(1)])
    context, (wq, wk, wv) = torch.cat([x, x[:3]]), relation.attention.in_proj_weight.chunk(3)
    weights = ((x @ wq.T) @ (context @ wk.T).T / 6**0.5).softmax(1)
    refined = x + weights @ (context @ wv.T) @ relation.attention.out_proj.weight.T
    torch.testing.assert_close(after, relation(features, refined))


def test_pass_replays_means_and_holds_features(leaves):
    learner = learner_of(fl.train(leaves, "pass", "smoke", progress=False))
    base = learner.base
    traces = [np.trace(np.cov(base.features[base.labels == c, 0].T)) / 64 for c in range(20)]
    assert pass_.radius(base) == pytest.approx(np.mean(traces) ** 0.5, rel=1e-4)

    network, features = learner.network, unit(1, 4, 64).float()
    network.memory = pass_.Memory(network.encoder, base.means[7], radius=0)
    old = features[0] + 0.5
    terms = fl.PASS().losses(pass_.PASSBatch(features, torch.arange(4), EPOCH, network, old))
    assert terms["drift"].item() == pytest.approx(10 * (4 * 64 * 0.25) ** 0.5)
    replayed = -(network.classifier(base.means[7, 0]) / 0.1).log_softmax(0)[0]
    assert terms["prototypes"].item() == pytest.approx(10 * replayed.item(), rel=1e-4)
    assert learner.score(leaves.test[:3]).shape == (3, 20)


IDEAS = """
import fscil_lab as fl
class Mine(fl.CEC):
    epochs: int = 1
class Negated(fl.NCM):
    def scores(self, base, shots, queries):
        print("a stray line")
        return -super().scores(base, shots, queries)
"""


def test_method_and_head_from_a_file(tmp_path):
    (tmp_path / "my ideas.py").write_text(IDEAS)
    method = f"{tmp_path}/my ideas.py:Mine"
    run = fl.train(fl.benchmark("leaves"), method, "smoke", out=tmp_path / "run", progress=False)
    assert run.settings["epochs"] == 1  # a subclass's own default wins over the preset
    with pytest.raises(fl.FscilError, match="needs its method's code"):
        fl.evaluate(run.folder)
    assert fl.evaluate(fl.Run(run.folder, method)) == run.result
    done = cli(
        "evaluate",
        "cifar100",
        "--encoder",
        "cifar100/ce",
        "--head",
        "my ideas.py:Negated",
        "--json",
        cwd=tmp_path,
    )
    assert json.loads(done.stdout)["last"] < 1
