"""The session matrix and its metrics, costs, class orders, and tables that need no editing."""

import numpy as np
import pytest
import torch
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import fscil_lab as fl
from fscil_lab.evaluation import metrics
from fscil_lab.features import extract, recordings


@given(st.integers(1, 3), st.integers(2, 4), st.integers(1, 4), st.integers(0, 99))
def test_matrix_forgetting_and_gacc_loop_by_loop(ways, r, sessions, seed):
    protocol, generator = fl.Protocol(ways * r, ways, 1, sessions), np.random.default_rng(seed)
    labels = np.repeat(range(protocol.classes), generator.integers(1, 6, protocol.classes))
    predictions, a = [], []
    for t in range(sessions + 1):
        seen = labels[labels < protocol.seen(t)]
        predictions.append(np.where(generator.random(len(seen)) < 0.6, seen, 0))
        pairs = list(zip(seen, predictions[t], strict=True))
        hits = [[y == p for y, p in pairs if y in protocol.arriving(j)] for j in range(t + 1)]
        a.append([100 * sum(each) / len(each) for each in hits])
    matrix = metrics.session_matrix(protocol, labels, predictions)
    assert matrix == [pytest.approx(row) for row in a]

    drops = [max(a[t][j] for t in range(j, sessions)) - a[sessions][j] for j in range(sessions)]
    assert metrics.forgetting(matrix) == pytest.approx(sum(drops) / sessions)
    g = [
        sum((k * a[t][0] + sum(a[t][1:])) / (k + t) for t in range(sessions + 1) if k + t)
        / (sessions + 1)
        for k in range(r + 1)
    ]
    area = sum((g[k] + g[k + 1]) / 2 for k in range(r)) / r
    assert metrics.generalised_accuracy(matrix, protocol) == pytest.approx(area)


def test_costs(smoke_run):
    setup, encoder = smoke_run.result.setup, smoke_run.encoder
    with FlopCounterMode(display=False) as counter:
        encoder(torch.zeros(2, 3, 16, 16))  # one image, in both rotations
    assert setup.flops == counter.get_total_flops()
    assert (setup.keeps, setup.class_bytes, setup.seconds) == ("features", 512, smoke_run.seconds)
    assert fl.evaluate(smoke_run, head="fecam").setup.class_bytes == 5 * 512
    assert fl.compare(smoke_run, cost=True)["bytes a class"].tolist() == [512]


@given(st.integers(0, 99), st.sets(st.integers(0, 39), max_size=5))
def test_other_orders_keep_every_image_with_its_class(leaves, order, new):
    names = [leaves.classes[label] for label in new]
    other = fl.benchmark("leaves", order=order, new=names)
    assert set(other.classes) == set(leaves.classes) and other.classes != leaves.classes  # noqa: PT018
    assert not new or set(other.classes[other.protocol.base :]) == set(names)
    rows = other.used_rows()
    assert sorted(rows) == sorted(leaves.used_rows())
    assert (
        np.array(other.classes)[other.labels[rows]] == np.array(leaves.classes)[leaves.labels[rows]]
    ).all()
    assert set(other.test) == set(leaves.test)


def test_new_and_order_on_the_command_line(photos):
    done = cli("split", photos, "--new", "CLASS 2", "--new", "class 11", "--order", "3")
    assert "4 base classes" in done.stdout
    assert "class 2" in done.stdout.partition("2 new classes:")[2].splitlines()[0]
    assert "Did you mean" in cli("split", photos, "--new", "clas 2").stderr


def test_sweep_trains_once_for_each_order_alone(leaves, tmp_path):
    trained, counter = [], fl.Callback()
    counter.close = lambda: trained.append(1)
    grid = {"order": [1, 2], "shots": [1, 5], "head": ["ncm", "lda"]}
    made = fl.sweep(
        leaves, "baseline", grid, "smoke", out=tmp_path, validate=False, progress=counter
    )
    assert (len(trained), len(made.runs)) == (2, 8)
    alone = fl.train(leaves.reordered(2), fl.Baseline(head="lda"), "smoke", out=tmp_path / "alone")
    assert made.runs[-1].result == alone.result


def test_rows_name_what_differs_merge_seeds_and_mark_the_best(leaves, tmp_path):
    grid = {"lambda_moti": [2.5, 0, 0.5]}
    made = fl.sweep(leaves, "motic", grid, "smoke", 2, out=tmp_path, validate=False, progress=False)
    names = [f"MoTiC, λ_MoTi = {value}" for value in (0.0, 0.5, 2.5)]
    for given_as in (made, tmp_path):
        table = fl.compare(given_as).set_index("model")
        lasts = [record["last"] for record in made.records if record["point"]["lambda_moti"] == 0]
        assert sorted(table.index) == names
        assert table.loc[names[0], "Last"] == pytest.approx(np.mean(lasts))
        assert table.loc[names[0], "Last ±"] == pytest.approx(12.706 * np.ptp(lasts) / 2, rel=1e-3)
    best = f"{table['Last'].max():.2f}"
    assert f"<b>{best}" in table._repr_html_()
    assert rf"\textbf{{{best}" in table.latex()
    assert r"$\lambda_{\mathrm{MoTi}}$ = 0.5" in table.latex()
    exported = fl.papers.make("motic_table4", fl.papers.Evidence(tmp_path))
    assert exported["model"].tolist()[-3:] == [f"{name} (resnet8, smoke)" for name in names]


def test_compare_says_why_groups_and_quoted_rows_are_apart(smoke_run):
    quoted = {"CEC": None, "TALON": None, "theirs": [70, 60, 50]}
    table = fl.compare(["cifar100/fast", smoke_run], quoted)
    assert table["model"].tolist() == ["MoTiC", "CEC", "theirs", "MoTiC"]
    assert table.loc[2, ["Session 0", "Last", "Average"]].tolist() == [70, 50, 60]
    assert "TALON is left out" in table.notes[0]
    assert "as it is on other data. CEC is left out, as this is not the split" in table.notes[1]


def test_interrupted_extraction_resumes(smoke_run, leaves, monkeypatch):
    rows, cpu, seen = leaves.test[:200], torch.device("cpu"), []
    whole, read = extract.extract(smoke_run.encoder, leaves.images, rows, cpu), leaves.images.read

    def reading(some, transform):
        seen.append(len(some))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return read(some, transform)

    monkeypatch.setattr(extract, "PIECE_PIXELS", 0)  # pieces of 64
    monkeypatch.setattr(leaves.images, "read", reading)
    with pytest.raises(KeyboardInterrupt):
        extract.extract(smoke_run.encoder, leaves.images, rows, cpu, cached=True)
    resumed = extract.extract(smoke_run.encoder, leaves.images, rows, cpu, cached=True)
    torch.testing.assert_close(resumed, whole)
    assert seen == [64, 64, 64, 64, 8]


def test_large_encoders_use_half_precision_where_the_hardware_has_it(
    smoke_run, leaves, monkeypatch
):
    def features():
        return extract.extract(smoke_run.encoder, leaves.images, leaves.test[:8], cpu, cached=True)

    cpu = torch.device("cpu")
    monkeypatch.setattr(extract, "training_dtype", lambda device: torch.bfloat16)
    full = features()
    monkeypatch.setattr(extract, "LARGE", 0)
    half = features()
    assert (half.dtype, half.equal(full)) == (torch.float32, False)
    assert torch.cosine_similarity(half, full, -1).min() > 0.999


def test_tensorboard_gets_every_step_of_both_stages(leaves, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = fl.train(leaves, "ssfe", "smoke", force=True, progress=fl.TensorBoard(tmp_path))
    logged = {
        folder.name: events.EventAccumulator(str(folder)).Reload()
        for folder in (tmp_path / run.folder.name).iterdir()
    }
    assert logged["first stage"].Tags()["scalars"] == ["ssl", "spread"]
    values = [event.value for event in logged["session 0"].Scalars("ce")]
    assert values == pytest.approx(run.curves["ce"].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", [n for n in recordings.names() if n.startswith("cifar100/")])
def test_lda_balances_itself_on_every_shipped_encoder(name):
    features = fl.features_of(name, mirror=fl.recording(name).settings["mirror"])
    plain, whitened = (fl.evaluate(features, head=head).summary() for head in ("ncm", "lda"))
    assert whitened["last"] >= plain["last"]
    assert whitened["harmonic"] >= plain["harmonic"]
