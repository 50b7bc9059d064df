import numpy as np
import pytest
import torch
from helpers import unit
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

import fscil_lab as fl
from fscil_lab.features.base_classes import BaseClasses
from fscil_lab.heads import HEADS


def n(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def problem(seed, count=5):
    """Four base classes and two new ones, with features of both signs."""
    centres, labels = 2 * unit(6, 1, 5, seed=seed) + 1, torch.arange(80) % 4
    features = centres[labels] + unit(80, 1, 5, seed=seed + 1)
    shots = centres[4:, None] + unit(2, count, 1, 5, seed=seed + 2)
    return BaseClasses(lambda: features, labels), shots, centres + unit(6, 1, 5, seed=seed + 3) / 2


def scores(head, base, shots, queries):
    return head.scores(head.prepare(base), shots, queries).numpy()


@given(st.integers(0, 999), st.integers(1, 6))
def test_bayes_is_the_posterior_predictive_with_full_matrices(seed, count):
    base, shots, queries = problem(seed, count)
    head = fl.Bayes(similar=0.7, favour_new=1.5)
    x, points = n(base.features[:, 0].numpy()), n(queries[:, 0].numpy())
    means = np.stack([x[base.labels == c].mean(0) for c in range(4)])
    within = np.mean([np.cov(x[base.labels == c].T) for c in range(4)], 0)
    within += head.shrinkage * np.trace(within) / 5 * np.eye(5)
    inverse, centre = np.linalg.inv(within), means.mean(0)
    prior = np.cov(means.T) + head.prior_floor * np.trace(inverse @ np.cov(means.T)) / 5 * within

    literal = [multivariate_normal(mean, within).logpdf(points) for mean in means]
    for class_shots in n(shots[:, :, 0].numpy()):
        own, others = class_shots.mean(0) - centre, means - centre
        cosines = [
            own @ inverse @ m / np.sqrt((own @ inverse @ own) * (m @ inverse @ m)) for m in others
        ]
        prior_mean = centre + 0.7 * softmax(16 * np.array(cosines)) @ others
        variance = np.linalg.inv(count * inverse + np.linalg.inv(prior))  # Eq. 7
        mean = variance @ (
            inverse @ class_shots.sum(0) + np.linalg.solve(prior, prior_mean)
        )  # Eq. 6
        literal.append(multivariate_normal(mean, within + variance).logpdf(points) + 1.5)
    difference = scores(head, base, shots, queries) - np.stack(literal, 1)
    assert np.ptp(difference) < 1e-3  # they differ by one constant


@given(st.integers(0, 999), st.integers(1, 6))
def test_lda_moves_and_raises_a_new_mean_by_its_noise(seed, count):
    base, shots, queries = problem(seed, count)
    x = n(base.features[:, 0].numpy())
    means = np.stack([x[base.labels == c].mean(0) for c in range(4)])
    within = np.mean([np.cov(x[base.labels == c].T) for c in range(4)], 0)
    floor = 0.6 * (1 + 4 * (5 / 81) ** 2) * np.trace(within) / 5
    whitening = np.linalg.inv(sqrtm(within + floor * np.eye(5)))

    def whitened(v):
        return (v - means.mean(0) / 2) @ whitening

    old, noise = whitened(means), np.trace(whitening @ within @ whitening)
    signal = (old**2).sum(1).mean() - noise / 20
    share = noise / count / (signal + noise / count)
    raised = ((signal + noise / count) / (signal + noise / 20)) ** 0.15
    directions = list(n(old))
    for own in whitened(n(shots[:, :, 0].numpy()).mean(1)):
        similar = softmax(16 * n(old) @ n(own)) @ old
        directions.append(raised * n((1 - share) * own + share * similar))
    literal = n(whitened(n(queries[:, 0].numpy()))) @ np.stack(directions).T
    assert scores(fl.LDA(), base, shots, queries) == pytest.approx(literal, abs=1e-5)


@given(st.integers(0, 999))
def test_teen(seed):
    base, shots, queries = problem(seed)
    old = n(base.means[:, 0].numpy())
    new = [0.7 * w + 0.3 * n(softmax(16 * old @ w) @ old) for w in n(shots.mean(1)[:, 0].numpy())]
    literal = n(queries[:, 0].numpy()) @ n(np.vstack([old, new])).T
    assert scores(fl.TEEN(shift=0.3), base, shots, queries) == pytest.approx(literal)


def test_fecam():
    def root(v):
        return np.sign(v) * np.sqrt(np.abs(v))

    base, shots, queries = problem(0)
    assert base.features.min() < 0
    ours = scores(fl.FeCAM(gamma_diagonal=3, gamma_off_diagonal=2), base, shots, queries)
    for c, members in enumerate([*(base.features[base.labels == y] for y in range(4)), *shots]):
        x, eye = members[:, 0].numpy(), np.eye(5, dtype=bool)
        sigma = np.cov(root(x).T)
        sigma = sigma + 3 * sigma[eye].mean() * eye + 2 * max(0, sigma[~eye].mean()) * ~eye
        correlation = sigma / np.sqrt(np.outer(sigma[eye], sigma[eye]))
        delta = n(root(queries[:, 0].numpy())) - n(root(x.mean(0)))
        assert ours[:, c] == pytest.approx([-d @ np.linalg.solve(correlation, d) for d in delta])


def test_ranpac_is_ridge_regression_on_calibrated_samples():
    base, shots, queries = problem(0)
    head = fl.RanPAC(width=40)
    prepared = head.prepare(base)
    drawn = [head.pseudo_features(base, shots[i, :, 0], 4 + i) for i in range(2)]
    x, y = torch.cat([base.features[:, 0], *drawn]), np.append(base.labels, np.repeat([4, 5], 800))
    lift = prepared.ridge.lift
    model = Ridge(prepared.ridge.penalty, fit_intercept=False).fit(lift(x), np.eye(6)[y])
    head.scores(prepared, shots.flip(0)[:1], queries)  # an earlier draw must leave no trace
    head.scores(prepared, shots[:1], queries)
    assert head.scores(prepared, shots, queries).numpy() == pytest.approx(
        model.predict(lift(queries[:, 0]))
    )


def test_ranpac_samples_have_the_calibrated_mean_and_covariance():
    small, shots, _ = problem(0)
    base = BaseClasses(lambda: small.features.repeat(200, 1, 1), small.labels.repeat(200))
    own, means = shots[0, :, 0].numpy(), base.means[:, 0].numpy()
    u = softmax(16 * n(means) @ n(own.mean(0)))
    borrowed = sum(u[c] * np.cov(base.features[base.labels == c, 0].T) for c in range(4))
    drawn = fl.RanPAC(samples=4000, trust=0.75).pseudo_features(base, shots[0, :, 0], 4).numpy()
    assert drawn.mean(0) == pytest.approx(0.75 * own.mean(0) + 0.25 * u @ means, abs=0.03)
    assert np.cov(drawn.T) == pytest.approx((np.cov(own.T) + borrowed) / 2, abs=0.025)


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", HEADS)
def test_every_head_on_another_encoder(leaves, name, shots):
    result = fl.evaluate("leaves/ssfe", leaves.with_shots(shots), head=name, mirror=True)
    assert result.last > 25  # chance is 2.5


def test_bayes_on_the_reference_encoder():
    default, balanced = (
        fl.evaluate("cifar100/motic", head=h, mirror=True)
        for h in (fl.Bayes(), fl.Bayes(favour_new=4))
    )
    assert default.last >= 55.5
    assert balanced.last >= 54
    assert balanced.sessions[-1].harmonic >= 47
    assert balanced.sessions[-1].base < default.sessions[-1].base


def test_ranpac_on_a_recording_says_that_it_needs_the_images():
    with pytest.raises(fl.FscilError, match="needs the images"):
        fl.evaluate("cifar100/motic", head="ranpac")


def test_head_that_scores_the_wrong_classes_is_refused():
    class Forgetful(fl.Head):
        def scores(self, base, shots, queries):
            return queries.flatten(1) @ base.means.flatten(1).T

    with pytest.raises(fl.FscilError, match=r"shape \(6500, 65\)"):
        fl.evaluate("cifar100/ce", head=Forgetful)


def test_finished_encoder_cannot_stand_in_for_a_validation_one(leaves):
    with pytest.raises(fl.FscilError, match="classes new"):
        fl.evaluate("leaves/motic", leaves.validation())
