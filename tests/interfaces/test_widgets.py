import asyncio
import io
import threading

import ipywidgets as w
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import same_weights
from PIL import Image

import fscil_lab as fl
from fscil_lab import analysis, widgets
from fscil_lab.datasets import cifar100
from fscil_lab.training import loop
from fscil_lab.training.callbacks import Stopped
from fscil_lab.widgets.panel import Panel, slider

PANELS = {
    "stepper": lambda: widgets.Stepper(["cifar100/motic", "cifar100/ce"], heads=["ncm", "bayes"]),
    "prior": widgets.prior_playground,
    "real prior": widgets.real_prior,
    "confusions": lambda: widgets.confusions(
        [fl.evaluate("leaves/ce"), fl.evaluate("leaves/motic")]
    ),
    "cam": lambda: widgets.cam(analysis.explainers(["leaves/ce", "leaves/motic"])),
    "tsne": lambda: widgets.tsne("leaves/ce", benchmark=fl.benchmark("leaves", sessions=1)),
    "cka": lambda: widgets.cka(analysis.layer_cka()),
}


def settings(control):
    if isinstance(control, w.Dropdown):
        return "index", range(len(control.options))
    return "value", [True, False] if isinstance(control, w.Checkbox) else [control.min, control.max]


@pytest.mark.parametrize("name", PANELS)
def test_every_control_to_both_ends_and_through_every_option(name):
    style, panel = dict(mpl.rcParams), PANELS[name]()
    for key, control in sorted(panel.controls.items(), key=lambda item: item[0] == "shots"):
        (trait, values), pictures = settings(control), set()
        for value in values:
            setattr(control, trait, value)
            pictures.add(bytes(panel.image.value))
            assert not panel.message.value
        # "Its own class" is one of the classes, and most variants coincide at the last block.
        assert len(pictures) >= {"target": len(values) - 1, "variant": 2}.get(key, len(values)), key
    assert "image/png" in panel._repr_mimebundle_()[0]
    assert dict(mpl.rcParams) == style


def test_fifty_moves_leave_one_picture_and_no_figure():
    panel = widgets.Stepper("cifar100/motic", session=0)
    first, children, artists = (
        bytes(panel.image.value),
        panel.children,
        len(panel.view.figure.findobj()),
    )
    for move in range(1, 55):
        panel.play.value = move % 9
    assert (bytes(panel.image.value), panel.children) == (first, children)
    assert (len(panel.view.figure.findobj()), plt.get_fignums()) == (artists, [])


def test_quick_redraw_shows_what_a_full_one_does():
    panel = widgets.Stepper("cifar100/motic")
    panel.controls["session"].value = 5
    pictures = [
        Image.open(io.BytesIO(png)) for png in (panel.image.value, panel.view.figure.picture())
    ]
    quick, full = (np.asarray(picture.convert("L"), int) for picture in pictures)
    full = full[: len(quick)]  # less its caption
    assert (np.abs(quick - full) > 40).mean() < 0.002  # only the order of overlapping lines differs
    assert np.array_equal(quick[:18], full[:18])  # the titles


def test_stepper_shows_what_evaluate_gives():
    panel, features = widgets.Stepper("cifar100/motic"), fl.features_of("cifar100/motic")
    expected = fl.evaluate(features, draws=4)
    assert panel.result.sessions == expected.sessions
    panel.controls["draw"].value = 3
    assert panel.result.sessions == expected.draws[3]
    assert "not a published split" in panel.caption.value


def test_after_five_runs_of_a_cell_one_move_draws_once():
    drawn = []
    for _ in range(5):
        panel = Panel(lambda x: drawn.append(x) or b"png", x=slider("x", 0, 9, 0))
    drawn.clear()
    panel.controls["x"].value = 4
    assert drawn == [4]


def test_error_in_a_callback_shows_and_raises():
    panel = Panel(lambda x: bytes(int(1 / (x - 1)) + 5), x=slider("x", 0, 9, 0))
    with pytest.raises(ZeroDivisionError):
        panel.controls["x"].value = 1
    assert "ZeroDivisionError" in panel.message.value
    panel.controls["x"].value = 2
    assert not panel.message.value


def test_training_panel_stops_and_resumes(leaves, tmp_path, monkeypatch):
    stepping, clicked, extend = threading.Event(), threading.Event(), loop.Log.extend
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    monkeypatch.setattr(
        loop.Log, "extend", lambda *a: (stepping.set(), clicked.wait(60), extend(*a))
    )
    panel = widgets.train(leaves, "motic", "smoke", out=tmp_path)
    assert stepping.wait(60)
    panel.button.click()
    clicked.set()
    with pytest.raises(Stopped):
        panel.wait()
    assert (panel.button.description, bool(panel.image.value)) == ("Resume", True)
    panel.button.click()
    assert same_weights(
        panel.wait().encoder, fl.train(leaves, "motic", "smoke", progress=False).encoder
    )
    assert (panel.bar.value, panel.button.disabled) == (1, True)


def test_training_error_reaches_the_panel_and_the_next_cell(leaves):
    panel = widgets.train(leaves, "moco", "smoke")

    async def next_cell():
        return await panel

    with pytest.raises(fl.FscilError, match="Unknown method"):
        asyncio.run(next_cell())
    assert "Unknown method" in panel.message.value


def test_panel_names_each_run_and_its_bar_only_rises(leaves):
    seen = []

    def follow(change):
        seen.append(change["new"])

    methods = [fl.MoTiC(lambda_moti=0.3), fl.SSFE(alpha=0.31), fl.MoTiC(lambda_moti=0.7)]
    panel = widgets.train(leaves, methods, "smoke", show=fl.compare)
    panel.bar.observe(follow, "value")
    assert len(panel.wait()) == 3
    assert (seen, seen[-1]) == (sorted(seen), 1)
    assert panel.heading.value == "3 of 3: MoTiC, λ_MoTi = 0.7"
    assert "MoTiC, λ<sub>MoTi</sub> = 0.3" in panel.results


def test_fetch_button_shows_progress_and_then_pictures(tmp_path, monkeypatch, cifar_dir):
    def fetch(root, report):
        report(85_000_000, 170_000_000)
        halfway.append((button.bar.value, button.message.value))
        if len(halfway) == 1:
            raise fl.FscilError("The line went dead.")
        (root / cifar100.FOLDER).symlink_to(cifar_dir / cifar100.FOLDER)

    monkeypatch.setenv("FSCIL_LAB_DATA", str(tmp_path))
    monkeypatch.setattr(cifar100, "fetch", fetch)
    panel, halfway = widgets.Stepper("cifar100/ce"), []
    button = panel.children[-1].children[-1]
    for shown in ("The line went dead.", "CIFAR-100 is here"):
        assert not panel.gallery.value
        button.button.click()
        button.thread.join()
        assert shown in button.message.value
    assert (halfway[0][0], "85 of 170 MB" in halfway[0][1]) == (0.5, True)
    assert panel.gallery.value.count("<img") == 35


@pytest.mark.parametrize(
    ("answer", "expected", "verdict"),
    [
        (5385, 5385, "Right."),
        (53.85 / 100 * 10000, np.int64(5385), "Right."),
        (5380, 5385, "a count must be exact"),
        (0.72, 0.72027, "Right."),
        (72.03, 0.72027, "in percent"),
        (0.75, 74.8, "percent is asked for"),
        (0.8, -0.8, "sign"),
        (3, 7.5, "too low"),
        ("5", 5, "is a number"),
    ],
)
def test_check_is_fair_and_gives_a_hint(answer, expected, verdict):
    assert verdict in fl.check(answer, expected)
