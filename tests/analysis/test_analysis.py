import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import same_weights, unit
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab import analysis
from fscil_lab.analysis import tsne
from fscil_lab.analysis.cam import VARIANTS

# Measured independently on the reference encoders.
REFERENCE = {
    "ce": (["leopard", "lion", "fox"], 0.473, 0.682),
    "ce_ssc": (["leopard", "lion", "fox"], 0.645, 0.718),
    "ce_ssc_moti": (["leopard", "lion", "fox"], 0.803, 0.687),
    "ce_ssc_virtual": (["leopard", "fox", "lion"], 0.622, 0.706),
    "motic": (["leopard", "lion", "fox"], 0.780, 0.680),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_geometry(name):
    nearest, cosine, cka = REFERENCE[name]
    features = fl.features_of(f"cifar100/{name}")
    assert analysis.nearest_base_classes(features, "tiger") == nearest
    assert analysis.between_class_cosine(features) == pytest.approx(cosine, abs=0.005)
    assert analysis.layer_cka().between_blocks(features.encoder.history.name) == pytest.approx(
        cka, abs=0.02
    )


def test_reference_cka_on_a_new_sample(shared, cifar):
    live = analysis.layer_cka(shared / "reference/ce_ssc.safetensors", cifar, seed=5)
    assert live.between_blocks("ce_ssc") == pytest.approx(REFERENCE["ce_ssc"][2], abs=0.02)


def test_pair_cosines_literally(smoke_run):
    features = fl.features_of(smoke_run)
    rows = features.benchmark.test_rows(0)
    x, y = F.normalize(features[rows][:, 0]), torch.tensor(features.benchmark.labels[rows])
    same, cosines = y[:, None] == y, x @ x.T
    literal = [cosines[~same].mean(), cosines[same & ~torch.eye(len(y), dtype=torch.bool)].mean()]
    assert analysis.geometry_table(features).iloc[0, 1:].tolist() == pytest.approx(
        [value.item() for value in literal], abs=1e-5
    )


@given(st.integers(0, 999), st.integers(5, 12))
def test_both_cka_estimators_literally(seed, count):
    x, y = unit(count, 7, seed=seed) + 1, unit(count, 3, seed=seed + 1)
    a, b = x - x.mean(0), y - y.mean(0)
    assert analysis.cka(x, y) == pytest.approx(
        float((b.T @ a).norm() ** 2 / (a.T @ a).norm() / (b.T @ b).norm()), abs=1e-4
    )

    def hsic(u, v):
        k, m = (u @ u.T).fill_diagonal_(0), (v @ v.T).fill_diagonal_(0)
        return (
            (k @ m).trace()
            + k.sum() * m.sum() / (count - 1) / (count - 2)
            - 2 * (k @ m).sum() / (count - 2)
        )

    assert analysis.cka(x, y, True) == pytest.approx(
        float(hsic(x, y) / (hsic(x, x) * hsic(y, y)).sqrt()), abs=1e-3
    )


@pytest.mark.parametrize("unbiased", [False, True])
def test_cka_ignores_rotation_scale_and_precision(unbiased):
    x = unit(50, 8).float()
    turned = x @ torch.linalg.qr(unit(8, 8, seed=1).float()).Q
    for other in (x, turned, 10_000 * turned, (10_000 * x).half(), x.bfloat16()):
        assert analysis.cka(x, other, unbiased) == pytest.approx(1, abs=1e-3)
    assert analysis.cka(x, torch.ones(50, 3), unbiased) == 0


def test_layer_cka_with_a_last_batch_of_one_and_narrow_blocks(leaves, monkeypatch):
    whole = analysis.layer_cka(["leaves/ce", "leaves/motic"], per_class=1)
    module = sys.modules["fscil_lab.analysis.cka"]
    monkeypatch.setattr(module, "batch_size", lambda *_: 39)
    monkeypatch.setattr(module, "BLOCK", 40 * 999)
    pieces = analysis.layer_cka(["leaves/ce", "leaves/motic"], per_class=1)
    assert pieces.biased == pytest.approx(whole.biased, abs=1e-4)
    assert pieces.matrix("CE").diagonal() == pytest.approx(1)
    assert pieces.matrix("CE", "MoTiC") == pytest.approx(pieces.matrix("MoTiC", "CE").T)


@pytest.fixture(scope="module")
def models():
    return analysis.explainers(["leaves/ce", "leaves/motic"])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("label", [0, 39])
def test_cam_is_the_prototype_on_the_last_feature_map(leaves, models, mode, label):
    encoder, outputs = fl.encoder_of("leaves/motic").requires_grad_(False).train(), []
    with mode():
        images = leaves.images.read(leaves.test[:2], encoder.transform)
        maps = analysis.Explainer(encoder, models.of["MoTiC"].means.clone(), leaves.classes).maps(
            images, [label] * 2
        )
    assert encoder.training
    assert not any(p.requires_grad or p.grad is not None for p in encoder.parameters())
    assert not any(m._forward_hooks for m in encoder.modules())
    assert same_weights(encoder, fl.encoder_of("leaves/motic"))

    encoder.network.layer3.register_forward_hook(lambda _, __, out: outputs.append(out))
    encoder.eval()(images.clone())
    literal = torch.einsum("d,ndhw->nhw", models.of["MoTiC"].means[label, 0], outputs[0])
    literal = F.interpolate(literal[:, None], 32, mode="bilinear")[:, 0]
    literal -= literal.amin((1, 2), keepdim=True)
    assert maps == pytest.approx((literal / literal.amax((1, 2), keepdim=True)).numpy(), abs=1e-3)


def test_cam_variants_layers_and_mistakes(leaves, models):
    explainer, images = models.of["CE"], models.images("CE", leaves.test[:1])
    for variant in VARIANTS:
        for layer in explainer.layers:
            assert explainer.maps(images, [0], layer, variant).max() == pytest.approx(1, abs=1e-2)
    assert not any(m._forward_hooks for m in explainer.encoder.modules())
    with pytest.raises(fl.FscilError, match="class from 0 to 39"):
        explainer.maps(images, [40])
    with pytest.raises(fl.FscilError, match=r"Did you mean layer3\.0"):
        explainer.maps(images, [0], "layer3")
    with pytest.raises(fl.FscilError, match="needs the images"):
        analysis.explainers("cifar100/motic")


def test_failures_are_really_wrong(leaves, models):
    rows = models.examples(5, wrong_by="CE")
    predicted = models.of["CE"].scores(models.images("CE", rows)).argmax(1).numpy()
    assert len(rows) == 5
    assert (predicted != leaves.labels[rows]).all()


def test_object_focus_of_a_flat_map_is_the_leafs_share(models, monkeypatch):
    monkeypatch.setattr(
        analysis.Explainer, "maps", lambda self, images, *_, **__: np.ones((len(images), 32, 32))
    )
    table = analysis.object_focus(models, per_class=2)
    assert f"covers {float(table.iloc[0, 1].split()[0]):.1f}%" in table.caption
    assert table.iloc[1, 2] == "+0.00 ± 0.00"


def test_overlap_and_spread():
    labels = np.arange(60) // 20
    apart = F.normalize(torch.eye(3, 8)[labels] + 0.01 * unit(60, 8))
    overlap, spread = tsne.overlap_and_spread(apart, labels)
    assert (overlap, spread) == (0, pytest.approx(0.01 / 2**0.5, rel=0.15))
    assert tsne.overlap_and_spread(unit(60, 8), labels)[0] == pytest.approx(100 * 40 / 59, abs=10)


def test_another_seed_gives_another_tsne():
    points = unit(40, 8).float()
    assert not np.allclose(tsne.embed(points, 0), tsne.embed(points, 1), atol=0.1)


def test_tsne_is_cached_and_names_near_matches(monkeypatch):
    (first,) = analysis.neighbourhoods("leaves/ce", "cultivar 30").values()
    monkeypatch.setattr("sklearn.manifold.TSNE", None)
    (again,) = analysis.neighbourhoods("leaves/ce", "cultivar 30").values()
    assert np.array_equal(first.images, again.images)
    assert (len(first.images), len(first.shots), len(first.prototypes)) == (120, 5, 4)
    with pytest.raises(fl.FscilError, match="Did you mean tiger"):
        analysis.neighbourhoods("cifar100/ce", "tigre")


@given(st.floats(0.3, 2.5), st.floats(0.1, 3), st.floats(0, 2))
def test_simulated_errors_follow_their_formulas(noise, prior, distance):
    errors, mle, bayes = analysis.simulate(noise, prior, distance, trials=5000)
    assert errors.mle == pytest.approx(errors.mle_formula, rel=0.06)
    assert errors.bayes == pytest.approx(errors.bayes_formula, rel=0.06)
    equation_6 = (5 * mle[4] / noise**2 + distance / prior**2) / (5 / noise**2 + 1 / prior**2)
    assert bayes[4] == pytest.approx(equation_6)
    matched = analysis.simulate(noise, prior, prior, trials=1)[0]
    assert matched.bayes_formula == pytest.approx(1 / (errors.shots / noise**2 + 1 / prior**2))


def test_real_errors_meet_the_plain_mean_under_a_flat_prior():
    errors = analysis.PrototypeErrors(fl.features_of("cifar100/motic"), draws=3)
    flat, fitted = errors.at(1e3), errors.at(errors.base_distance)
    assert flat.bayes == pytest.approx(flat.mle, rel=1e-3)
    assert flat.mle[0] > 3 * flat.mle[4]
    assert fitted.bayes[0] < fitted.mle[0]
