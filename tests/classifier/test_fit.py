"""The head and its doubt, on features whose distribution is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab.classifier import held_out
from fscil_lab.classifier.file import Shots
from fscil_lab.classifier.fit import Fit


def gaussians(counts, seed=0, width=24, noise=1.0):
    """Classes with one covariance, in which a few directions are far noisier than the rest."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.randn(len(counts), width, generator=generator) + 3
    spread = noise * torch.tensor([4.0] * 3 + [1.0] * (width - 3))

    def draw(label, count):
        return (means[label] + spread * torch.randn(count, width, generator=generator))[:, None]

    classes = {
        f"c{label:03}": Shots(tuple(range(1000 * label, 1000 * label + count)), draw(label, count))
        for label, count in enumerate(counts)
    }
    return classes, draw


def unit(shots):
    return torch.nn.functional.normalize(shots.features[:, 0].double()).numpy()


def whitened_cosines(groups, query, floor=None, degrees=None):
    means = np.stack([group.mean(0) for group in groups])
    scatter = sum(np.outer(x - g.mean(0), x - g.mean(0)) for g in groups for x in g)
    degrees = degrees or sum(map(len, groups)) - len(groups)
    floor = floor or (0.6 + 2.4 * (24 / (24 + degrees)) ** 2) * np.trace(scatter / degrees) / 24
    inverse = np.linalg.inv(scatter / degrees + floor * np.eye(len(scatter)))
    q, centred = query - means.mean(0) / 2, means - means.mean(0) / 2
    cosines = [q @ inverse @ m / np.sqrt((q @ inverse @ q) * (m @ inverse @ m)) for m in centred]
    return np.array(cosines), floor, degrees


def test_lda_is_the_whitened_cosine():
    classes, draw = gaussians([5] * 4)
    query = Shots((), draw(2, 1))
    expected, *_ = whitened_cosines([unit(each) for each in classes.values()], unit(query)[0])
    assert Fit(classes, fl.LDA()).scores(query.features)[0] == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=5), st.integers(0, 99))
def test_leave_one_out_equals_fitting_without_the_shot(counts, seed):
    classes, _ = gaussians(counts, seed)
    fit, groups = Fit(classes, fl.LDA()), [unit(each) for each in classes.values()]
    _, *whole = whitened_cosines(groups, groups[0][0])  # the shrinkage is that of all the shots
    expected = [
        whitened_cosines([*groups[:c], np.delete(own, i, 0), *groups[c + 1 :]], own[i], *whole)[0]
        for c, own in enumerate(groups)
        for i in range(len(own))
    ]
    found = held_out.leave_one_out(fit.space, fit.whole, fit.spare)
    assert found.numpy() == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("head", ["lda", "ncm", "bayes", "teen", "fecam", fl.RanPAC(width=200)])
@pytest.mark.parametrize("counts", [[1], [4], [1, 1], [1, 2, 40], [3, 3]])
def test_any_counts_under_any_head_give_probabilities(head, counts):
    classes, draw = gaussians(counts, noise=0.05)
    fit, queries = Fit(classes, fl.heads.as_head(head)), draw(len(counts) - 1, 3)
    chances = fit.probabilities(fit.scores(queries))
    assert chances.sum(1) == pytest.approx(np.ones(3), abs=1e-5)
    assert (chances.argmax(1) == len(counts) - 1).all()
    assert (len(fit.unfamiliar(queries)), 0 < fit.least_sure(0.1) < 1) == (3, True)
    assert fit.check().photos == sum(count for count in counts if count > 1)


def test_a_class_of_few_photos_is_not_drowned_by_large_ones():
    right = []
    for seed in range(10):
        classes, draw = gaussians([2, 200, 200, 200, 2, 200], seed, 96, noise=3)
        fit, queries = Fit(classes, fl.LDA()), draw(0, 100)
        scores = fit.scores(queries)
        plain = scores / fit.space.boost(fit.whole.counts)
        right.append([(each.argmax(1) == 0).float().mean() for each in (plain, scores)])
    without, with_boost = np.mean(right, 0)
    assert with_boost > without + 0.1


def test_probabilities_error_rates_and_flags_hold_on_fresh_images():
    chances, right, sure, flagged = [], [], [], []
    for seed in range(10):
        classes, draw = gaussians([5] * 21, seed, noise=1.1)
        del classes["c020"]
        fit, queries = Fit(classes, fl.LDA()), torch.cat([draw(c, 30) for c in range(20)])
        best, answers = fit.probabilities(fit.scores(queries)).max(1)
        chances.append(best)
        right.append(answers == torch.arange(600) // 30)
        sure.append(best >= fit.least_sure(0.05))
        flagged.append([fit.unfamiliar(x).float().mean() for x in (queries, draw(20, 100))])
    chances, right, sure = (torch.cat(each).float() for each in (chances, right, sure))
    assert 0.6 < right.mean() < 0.92  # there are mistakes to foresee
    assert abs(chances.mean() - right.mean()) < 0.04
    assert (right[sure > 0].mean() > 0.95, sure.mean() > 0.1) == (True, True)
    known, unknown = np.mean(flagged, 0)
    assert (known < 0.1, unknown > 2 * known) == (True, True)
