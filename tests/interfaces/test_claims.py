"""What the lessons say of their figures, against those figures' data."""

import numpy as np
import pytest

import fscil_lab as fl
from fscil_lab import analysis
from fscil_lab.runs.evaluate import result_of

MOTIC = "cifar100/motic"
ABLATION = [f"cifar100/{name}" for name in ("ce", "ce_ssc", "ce_ssc_moti", "motic")]


def test_00_and_01():
    result = fl.evaluate(MOTIC, draws=50)
    last, spread = result.sessions[-1], result.spread()
    assert round(result.sessions[0].base - last.base) == 5
    assert all(24 < session.new < 31 for session in result.sessions[1:])
    assert 0.45 < result.confusion()[60:, :60].sum() / 4000 < 0.55
    assert max(abs(draw[-1].accuracy - spread["mean"]["last"]) for draw in result.draws) < 1.25
    assert (round(spread["std"]["last"], 1), round(spread["std"]["new"])) == (0.4, 1)
    assert fl.evaluate(fl.recording(MOTIC).features(shots=20)).sessions[-1].new > last.new + 5
    assert (0 < 54.55 - result.last < 1, round(result.last - result_of(ABLATION[0]).last)) == (
        True,
        4,
    )
    assert round(result.last - 0.6 * result.sessions[0].accuracy) == 8
    assert result.forgetting < 3
    assert max(row[-1] for row in result.matrix[1:]) < 45


def test_02():
    tuned, frozen, joint = (result_of(f"leaves/{n}") for n in ("finetune", "baseline", "joint"))
    assert tuned.sessions[-1].base < 5
    assert abs(tuned.sessions[0].accuracy - frozen.sessions[0].accuracy) < 3
    for t in range(1, 4):
        assert frozen.matrix[t][t] < tuned.matrix[t][t] > 2 * tuned.matrix[t + 1][t]
    lead = {key: joint.summary()[key] - frozen.summary()[key] for key in ("last", "base", "new")}
    assert (lead["last"] > 15, lead["new"] > 2 * lead["base"]) == (True, True)


def test_03():
    wrong_prior = analysis.simulate(1.5, 0.1, 2)[0]
    assert wrong_prior.bayes[4] > wrong_prior.mle[4]
    real = analysis.PrototypeErrors(fl.features_of(MOTIC))
    errors = real.at(real.base_distance)
    assert errors.bayes[4] / errors.mle[4] == pytest.approx(2 / 3, abs=0.04)
    assert errors.mle[4] / errors.mle_formula[4] == pytest.approx(1.2, abs=0.04)
    heads = "ncm", fl.Bayes(prior_floor=1e6, favour_new=0), fl.Bayes(favour_new=0), fl.Bayes()
    means, gaussians, prior, bonus = (fl.evaluate(MOTIC, head=head).summary() for head in heads)
    assert gaussians["new"] + 10 < prior["new"] < means["new"] < bonus["new"]
    assert prior["last"] > means["last"]
    assert bonus["base"] < prior["base"]


def test_04_and_06():
    lasts = [result_of(name).last for name in ABLATION]
    assert all(1 < gain < 2 for gain in np.diff(lasts))
    geometry = analysis.geometry_table(ABLATION)
    ce, ssc, *with_moti = geometry["between classes"]
    assert min(with_moti) > ssc
    assert ssc - ce >= with_moti[0] - ssc
    assert geometry["within a class"][:3].is_monotonic_increasing

    ncm, teen, bayes, fecam = (
        fl.evaluate(MOTIC, head=h) for h in ("ncm", "teen", "bayes", "fecam")
    )
    assert (round(np.ptp(lasts)), round(np.ptp([ncm.last, teen.last, bayes.last]))) == (4, 1)
    mirrored = fl.evaluate(MOTIC, head="bayes", mirror=True)
    for one, other, signs in (
        (teen, ncm, [-1, 1]),
        (bayes, ncm, [-1, 1]),
        (fecam, ncm, [-1, -1]),
        (mirrored, bayes, [1, 1]),
    ):
        assert [np.sign(one.summary()[k] - other.summary()[k]) for k in ("base", "new")] == signs
    commonest = analysis.confusions(ncm, 6)
    assert commonest["true class"].str.endswith("(new)").all()
    assert commonest["taken for"].str.endswith("(base)").all()
    shares = analysis.mistake_kinds(ncm)["% of all mistakes"]
    assert (shares.idxmax(), shares.max() < 50) == (2, True)
    baseline, *virtual = (result_of(f"leaves/{n}").last for n in ("baseline", "savc", "motic"))
    assert min(virtual) > baseline


def test_05():
    table = fl.papers.make("ssfe_table3")
    quoted = table[table["source"] == "quoted"].set_index("method")["3"]
    assert 0 < quoted["SSFE-Net"] - quoted["CEC"] < 2
    assert result_of("plantvillage/motic").last > result_of("plantvillage/ssfe").last + 4
    cec, ssfe, baseline = (
        result_of(f"plantvillage/table3_{name}").sessions[-1].weighted
        for name in ("cec", "ssfe", "baseline")
    )
    assert (cec > ssfe + 2, abs(ssfe - baseline) < 1) == (True, True)

    table = fl.papers.make("ssfe_table6")
    first = table["PlantVillage (%)"]
    assert round(first[7] - first[0]) == 2
    ours = first[table["teacher"].str.contains("resnet18")]
    gains = ours.iloc[1:] - ours.iloc[0]
    assert table["teacher"][ours.index[0]].startswith("no teacher")
    assert -3 < gains.min() < -1 < gains.mean() < 1 < gains.max() < 3
    assert abs(gains[table["teacher"].str.contains("50 epochs")].item()) < 1


def test_07_on_leaves():
    table = analysis.object_focus(["leaves/ce", "leaves/motic"])
    assert table.notes == ("Against CE's, MoTiC's maps are more on the leaf, and smaller.",)


def test_07_on_cifar(cifar):
    table = analysis.object_focus(analysis.explainers([ABLATION[i] for i in (0, 1, 3)], cifar))
    areas = [round(float(cell.split()[0])) for cell in table["% of the image above half"]]
    assert (areas, table.notes) == ([16, 22, 21], ("Against CE's, MoTiC's maps are larger.",))


def test_08_and_09():
    worst = analysis.confusions(MOTIC, 6).set_index("true class").loc["tiger (new)"].tolist()
    assert worst == ["leopard (base)", 37]
    panels = analysis.neighbourhoods(ABLATION, "tiger", ["leopard", "fox", "lion"])
    a, b, c, d = (panel.overlap for panel in panels.values())
    assert 40 < c < min(a, b, d) - 3 < max(a, b, d) < 55
    cka = analysis.layer_cka()
    plain, ssc, moti = (cka.between_blocks(m, False) for m in ("CE", "CE + ssc", "CE + ssc + MoTi"))
    assert ssc - 0.04 < min(plain, moti) < max(plain, moti) < ssc
    assert (cka.matrix("CE", "MoTiC").diagonal() > 0.9).tolist() == [True] * 7 + [False] * 2
    assert all(
        cka.matrix(model)[0].argmin() == 8 for model in ("CE", "CE + ssc", "CE + ssc + MoTi")
    )


@pytest.mark.parametrize("sweep", analysis.recorded_sweeps(), ids=lambda sweep: sweep.data[:9])
def test_10(sweep):
    def means(key):
        values = sorted({record["point"]["lambda_moti"] for record in sweep.records})
        at = [[r[key] for r in sweep.records if r["point"]["lambda_moti"] == v] for v in values]
        return np.mean(at, 1)

    assert (np.diff(means("cosine")) > 0).all()
    assert means("last").argmax() > 0
    assert means("last")[-1] < means("last")[:-1].max() + 0.5


def test_14():
    vit = fl.features_of("cifar100/vit-base")
    heads = "ncm", fl.LDA(shrinkage=1e6), "lda"
    means, balanced, whitened = (fl.evaluate(vit, head=head).summary() for head in heads)
    scratch = [fl.evaluate(MOTIC, head=head).summary() for head in ("ncm", "lda")]
    assert all(each["new"] < each["base"] / 2 for each in scratch)
    assert whitened["last"] - means["last"] > 10 > 2 > balanced["last"] - means["last"]
    assert balanced["base"] < means["base"] < whitened["base"] < whitened["new"] + 6
    assert means["new"] < balanced["new"] < whitened["new"]
    assert whitened["first"] - balanced["first"] == pytest.approx(8, abs=1)
    assert (86.06 - whitened["last"] < 1.3, 87.56 - whitened["last"] < 3) == (True, True)

    frozen, tuned = (result_of(f"cifar100/dinov2_{name}") for name in ("frozen", "lora"))
    assert frozen.setup.same_data(tuned.setup)
    base, new = (tuned.summary()[key] - frozen.summary()[key] for key in ("base", "new"))
    assert (round(new), base > new) == (9, True)
    overlap = analysis.imagenet_overlap(frozen)
    assert overlap["named in ImageNet-21k"][1] == 39
    assert overlap.notes[0].endswith(": sea.")
    assert vit.encoder.cost[1] > 200 * 2 * fl.encoder_of(MOTIC).cost[1]
