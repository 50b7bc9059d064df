from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_as_expected, unit
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fscil_lab as fl
from fscil_lab.evaluation import metrics
from fscil_lab.evaluation.sessions import predict_sessions
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.features.extract import Embedder
from fscil_lab.heads.learner import FrozenLearner
from fscil_lab.images.source import AbsentImages

RECORDED = ["ce", "ce_ssc", "ce_ssc_moti", "ce_ssc_virtual", "motic"]


@pytest.mark.parametrize("name", RECORDED)
def test_recordings_give_the_reference_scores(shared, name):
    assert_as_expected(shared, name, fl.evaluate(f"cifar100/{name}").to_dict())


def test_recorded_scores_come_from_the_features():
    features = fl.recording("cifar100/motic").features()
    assert fl.evaluate(features).last > 50
    features.base.means = features.base.means.roll(1, 0)
    assert fl.evaluate(features).sessions[0].accuracy < 5


def test_recording_says_when_it_needs_the_images():
    with pytest.raises(fl.FscilError, match=r"no mirrored features.*--data"):
        fl.evaluate("cifar100/ce", mirror=True)
    with pytest.raises(fl.FscilError, match="holds 20 images"):
        fl.recording("cifar100/ce").features(shots=21)


def test_equation_14_literally():
    base, shots, queries = (
        3 + unit(*s, seed=len(s)) * 9 for s in ((6, 2, 4), (2, 5, 2, 4), (7, 2, 4))
    )
    labels = torch.tensor([0, 1, 2, 2, 1, 0])
    scores = fl.NCM().scores(BaseClasses(lambda: base, labels), shots, queries)
    for c, members in enumerate([*(base[labels == y] for y in range(3)), *shots]):
        for q, query in enumerate(queries):
            fused = sum(
                torch.cosine_similarity(query[m], members[:, m].mean(0), 0) for m in range(2)
            )
            assert scores[q, c].item() == pytest.approx(fused.item() / 2)


def test_pooled_covariance():
    features, labels = unit(30, 1, 4), torch.arange(30) % 3
    literal = np.mean([np.cov(features[labels == c, 0].T) for c in range(3)], 0)
    assert BaseClasses(lambda: features, labels).covariance.numpy() == pytest.approx(literal)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_metric_identities_on_uneven_classes(pairs):
    pairs = pairs + [(c, 0) for c in range(5)]
    labels, predictions = np.array(pairs).T
    session = metrics.score_session(1, fl.Protocol(3, 2, 5, 1), labels, predictions)
    matrix, in_base = metrics.confusion(labels, predictions, 5), np.mean(labels < 3)
    assert session.accuracy == pytest.approx(100 * sum(y == p for y, p in pairs) / len(pairs))
    assert session.accuracy == pytest.approx(in_base * session.base + (1 - in_base) * session.new)
    assert session.accuracy == pytest.approx(100 * matrix.trace() / matrix.sum())
    assert session.per_class == pytest.approx(100 * np.mean(matrix.diagonal() / matrix.sum(1)))
    assert (
        min(session.base, session.new) - 1e-9
        <= session.harmonic
        <= (session.base + session.new) / 2 + 1e-9
    )


def test_frozen_encoder_identities():
    result = fl.evaluate("cifar100/motic")
    first = result.sessions[0]
    assert (first.new, first.harmonic, first.base) == (None, None, first.accuracy)
    assert np.all(np.diff(result.table()["base"]) <= 0)
    assert all(
        p.max() < s.classes for p, s in zip(result.predictions, result.sessions, strict=True)
    )
    assert result.drop == first.accuracy - result.last
    assert fl.evaluate(fl.recording("cifar100/motic").features(ways=20)).last == result.last


def test_one_call_for_all_sessions_equals_session_by_session(smoke_run):
    class Stepwise(fl.NCM):
        pass

    assert not Stepwise.independent
    assert fl.evaluate(smoke_run, head=Stepwise).sessions == smoke_run.result.sessions


def test_batch_size_changes_nothing(smoke_run, leaves):
    embed, sizes = Embedder(smoke_run.encoder, torch.device("cpu")), []
    for embed.batch in (1, 7, 100):
        sizes.append(torch.cat(list(embed.rows(leaves.images, leaves.test[:100], False))))
    torch.testing.assert_close(sizes[0], sizes[1])
    torch.testing.assert_close(sizes[0], sizes[2])


def test_later_sessions_need_no_earlier_image(smoke_run):
    features = fl.features_of(smoke_run)
    benchmark, learner = features.benchmark, FrozenLearner(features, fl.NCM())
    expected = predict_sessions(learner, benchmark, benchmark.shots)
    features.benchmark = replace(benchmark, images=AbsentImages(benchmark.images.ids, ""))
    vars(features.base).pop("features")
    assert np.array_equal(predict_sessions(learner, benchmark, benchmark.shots)[-1], expected[-1])


def test_redraws_give_students_interval():
    features = fl.recording("cifar100/motic").features()
    result = fl.evaluate(features, draws=8)
    lasts = [draw[-1].accuracy for draw in result.draws]
    assert len(set(lasts)) > 4
    interval = stats.ttest_1samp(lasts, 0).confidence_interval()
    assert result.spread().loc["last", ["low", "high"]].tolist() == pytest.approx(list(interval))


def test_mirror_averages_features(smoke_run, leaves):
    rows, encoder = leaves.test[:3], smoke_run.encoder
    pixels = leaves.images.read(rows, encoder.transform)
    features = fl.features_of(encoder, leaves, mirror=True)
    torch.testing.assert_close(
        features[rows][:, 0], (encoder(pixels) + encoder(pixels.flip(-1))) / 2
    )
    assert "mirrored" in fl.evaluate(features).caption


def test_evaluating_a_stored_run_gives_its_result(smoke_run):
    opened = fl.Run(smoke_run.folder)
    assert fl.evaluate(opened) == opened.result == smoke_run.result


def test_comparison_ranks_only_like_with_like(smoke_run):
    weak, strong = fl.evaluate("cifar100/ce"), fl.evaluate("cifar100/motic")
    pretrained = replace(weak, setup=replace(weak.setup, pretraining="ImageNet"))
    table = fl.compare([weak, smoke_run, pretrained, strong], quoted=["MoTiC"])
    assert table["group"].tolist() == [1, 1, 1, 2, 3]
    assert table["Last"].tolist()[:3] == [strong.last, weak.last, 54.55]
    assert table["source"][2] == "quoted: MoTiC Table 3"
    assert {"backbone", "pretraining", "head", "shots"} <= set(table)


def test_imagenet_weights_on_miniimagenet_are_marked(leaves):
    encoder = fl.encoder_of("leaves/ce")
    encoder.history = replace(encoder.history, pretraining="ImageNet")
    result = fl.evaluate(encoder, replace(leaves, name="miniimagenet"))
    assert "has seen these classes" in fl.compare([result])["pretraining"][0]


def test_presets_head_and_mirroring_are_the_runs_own(leaves):
    run = fl.train(leaves, fl.MoTiC(head="bayes", mirror=True), "smoke", progress=False)
    assert (run.result.setup.head, run.result.setup.mirror) == ("bayes", True)
    assert fl.evaluate(run.folder) == run.result
    assert not fl.evaluate(run, head="ncm").setup.mirror
