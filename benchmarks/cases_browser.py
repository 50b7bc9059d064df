"""Panels in a real JupyterLab and Chromium: from a control's move to the new picture on screen."""

import statistics
import sys
from functools import partial
from pathlib import Path

from measure import Case, scratch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/interfaces"))

FOUR = [f"cifar100/{name}" for name in ("ce", "ce_ssc", "ce_ssc_moti", "motic")]
STEPPER = 'Stepper(["cifar100/motic", "cifar100/ce"], heads=["ncm", "bayes"])'
TRAINING = 'fl.widgets.train("leaves", fl.MoTiC(epochs=9999), "quick")'
# Each has its code, and the label of the control to move.
PANELS = {
    "session": (STEPPER, "session"),
    "draw": (STEPPER, "draw"),
    "prior": ("prior_playground()", "shots K"),
    "real-prior": ("real_prior()", "shots K"),
    "confusions": (f"confusions({FOUR[3]!r})", "class"),
    "cka": ("cka(fl.analysis.layer_cka())", "first"),
    "tsne-again": (f'tsne({FOUR}, "tiger")', "new class"),
    "cam": ('cam(["leaves/ce", "leaves/ce_ssc", "leaves/motic"])', "image"),
}
MOVE = """async ([label, step]) => {
    const image = document.querySelector("img.widget-image");
    const control = [...document.querySelectorAll(".widget-slider, .widget-dropdown")].find(
        box => box.querySelector(".widget-label").textContent == label);
    const shown = new Promise(done => image.addEventListener("load", done, {once: true}));
    const started = performance.now(), list = control.querySelector("select");
    if (list) {
        list.selectedIndex += step;
        list.dispatchEvent(new Event("change", {bubbles: true}));
    } else {
        const key = step > 0 ? "ArrowRight" : "ArrowLeft";
        control.querySelector(".noUi-handle").dispatchEvent(new KeyboardEvent("keydown", {key}));
    }
    await shown;
    return (performance.now() - started) / 1000;
}"""


def in_the_lab(cells: list[str], measure) -> float:
    from browser import chromium, jupyterlab, run_all, write

    command, folder = [sys.executable, "-m", "fscil_lab"], scratch("lab")
    with chromium() as page, jupyterlab(command, folder) as address:
        write(folder, "timed.ipynb", *cells)
        run_all(page, address, "timed.ipynb")
        return measure(page)


def moving(name: str, training: bool) -> float:
    code, label = PANELS[name]

    def measure(page) -> float:
        page.locator("img.widget-image").first.wait_for()
        if training:
            page.get_by_text("s left; ce").wait_for()
        # Draws never repeat, as the stepper remembers those that it has scored.
        steps, times = [1] * 22 if name == "draw" else [1, -1] * 11, []
        for step in steps:
            times.append(page.evaluate(MOVE, [label, step]))
            page.wait_for_timeout(300)
        return statistics.median(times[2:])

    return in_the_lab([f"fl.widgets.{code}", *[TRAINING] * training], measure)


def training_in_a_panel() -> float:
    """After the cells before it have used torch, as a lesson's have."""
    from browser import execute

    def measure(page) -> float:
        execute(page, f"open({str(scratch('seconds'))!r}, 'w').write(str((await panel).seconds))")
        return float(scratch("seconds").read_text())

    panel = 'panel = fl.widgets.train("leaves", "motic", "quick")\npanel'
    return in_the_lab([f"fl.widgets.{STEPPER}", panel], measure)


def training_by_command() -> float:
    from measure import python

    import fscil_lab as fl

    python("-m", "fscil_lab", "train", "leaves", "--method", "motic", "--out", scratch("run"))()
    return fl.Run(scratch("run")).seconds


CASES = {
    **{
        f"browser-{name}": Case(f"moving `{label}` in a browser", partial(moving, name, False))
        for name, (_, label) in PANELS.items()
    },
    **{
        f"busy-{name}": Case("the same while a run trains", partial(moving, name, True))
        for name in ("session", "draw", "confusions")
    },
    "panel-train": Case(
        "quick MoTiC in a panel, against the command line", training_in_a_panel, training_by_command
    ),
}
