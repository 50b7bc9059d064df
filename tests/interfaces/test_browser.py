"""The lessons as a student meets them. They train at smoke size, unless a test prolongs that."""

import subprocess
import sys

import nbformat
from browser import command, execute, jupyterlab, open_notebook, run_all, run_cell, write
from helpers import COMMAND

TRACEBACK = ".jp-RenderedText[data-mime-type$=stderr]:has-text('Traceback')"
ENDLESS = 'panel = fl.widgets.train("leaves", fl.MoTiC(epochs=9999), "smoke")\npanel'


def edited(folder, name, old, new):
    """A copy of a lesson, with one change."""
    notebook = nbformat.read(folder / name, 4)
    (cell,) = [c for c in notebook.cells if c.cell_type == "code" and old in c.source]
    cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, folder / f"edited {name}")
    return f"edited {name}"


def press(page, expect, slider, key):
    """Move a slider of the first panel, and wait for the new picture."""
    image = page.locator("img.widget-image").first
    before = image.get_attribute("src")
    page.locator(".widget-slider", has_text=slider).first.locator(".noUi-handle").press(key)
    expect(image).not_to_have_attribute("src", before)


def choose(page, expect, label, options, panel=0):
    image = page.locator("img.widget-image:visible").nth(panel)
    for option in options:
        before = image.get_attribute("src")
        page.get_by_label(label, exact=True).select_option(label=option)
        expect(image).not_to_have_attribute("src", before)


def test_first_lesson_and_how_it_reopens(page, lab, expect):
    run_all(page, lab[0], "00_start.ipynb")
    press(page, expect, "session", "ArrowRight")
    page.locator(".widget-play button").first.click()
    expect(page.locator(".widget-readout").first).to_have_text("8")
    expect(page.get_by_role("button", name="Fetch CIFAR-100 (170 MB)")).to_be_visible()

    press(page, expect, "draw", "ArrowRight")
    press(page, expect, "shots", "End")
    draw = page.locator(".widget-slider", has_text="draw (no spare images)")
    expect(draw.locator(".noUi-target")).to_have_attribute("disabled", "true")

    run_cell(page, "right = None", "right = 5380")
    expect(page.get_by_text("It is close, but a count must be exact.")).to_be_visible()

    command(page, "docmanager:save")
    open_notebook(page, lab[0], "00_start.ipynb")  # with another kernel
    expect(page.locator(".jp-RenderedImage img")).to_have_count(1)
    assert "jupyter.widget" not in (lab[1] / "00_start.ipynb").read_text("utf-8")

    convert = [sys.executable, "-m", "nbconvert", "--to", "html", "--stdout", "00_start.ipynb"]
    assert b"data:image/png" in subprocess.check_output(convert, cwd=lab[1])


def test_controls_work_while_a_lesson_trains(page, lab, expect):
    name = edited(lab[1], "06_sessions.ipynb", '"cec", "closer"]', 'fl.CEC(epochs=9999), "closer"]')
    run_all(page, lab[0], name)
    expect(page.get_by_text("2 of 3: CEC")).to_be_visible()
    choose(page, expect, "class", ["whale (new)", "tiger (new)", "bus"], panel=1)
    run_cell(page, "share = None", "share = 72.03")
    expect(page.get_by_text("That is in percent")).to_be_visible()

    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("Press Resume to go on")).to_be_visible()
    expect(page.locator("img.widget-image:visible")).to_have_count(3)  # the curves so far
    expect(page.locator(TRACEBACK)).to_have_count(0)


def test_controls_and_stop_work_while_a_cell_awaits(page, lab, expect):
    write(
        lab[1], "wait.ipynb", "fl.widgets.prior_playground()", ENDLESS, "run = await panel", "run"
    )
    run_all(page, lab[0], "wait.ipynb", wait=False)
    expect(page.get_by_text("s left; ce")).to_be_visible()
    for _ in range(3):
        press(page, expect, "shots K", "ArrowRight")
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("Training is stopped. Press Resume above")).to_be_visible()
    expect(page.locator(TRACEBACK)).to_have_count(0)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("s left; ce")).to_be_visible()


def test_runs_are_counted_kept_and_found_by_the_last_lesson(page, lab, expect):
    run_all(page, lab[0], "04_motic.ipynb")
    for _ in range(2):
        expect(page.get_by_text("4 of 4: MoTiC")).to_be_visible()
        expect(page.get_by_text("Finished.")).to_be_visible()
        expect(page.locator("td", has_text="CE + ssc + MoTi")).to_have_count(3)  # two are recorded
        execute(
            page, "before = globals().get('folders'); folders = [r.folder for r in await panel]"
        )
        run_cell(page, "panel = fl.widgets.train")
    execute(page, "assert before == folders and all(run.reused for run in await panel)")
    expect(page.locator(TRACEBACK)).to_have_count(0)

    name = edited(
        lab[1], "11_figures.ipynb", 'fl.papers.export(fl.output("figures"), evidence)', ""
    )
    run_all(page, lab[0], name)
    ablation = page.locator("table", has_text="projector")
    expect(ablation.locator("td", has_text="leaves (synthetic)")).to_have_count(4)


def test_typo_in_a_loss_is_shown_with_its_line(page, lab, expect):
    name = edited(lab[1], "13_your_method.ipynb", "batch.queries @", "batch.querys @")
    run_all(page, lab[0], name)
    message = page.locator(".widget-html", has_text="run(s) failed")
    expect(message).to_contain_text("cosines = batch.querys @ batch.queue.keys.T")
    expect(page.get_by_text("Finished.")).to_have_count(0)
    expect(page.locator("img.widget-image:visible")).to_have_count(0)


def test_cam_panel(page, lab, expect):
    write(lab[1], "cam.ipynb", 'fl.widgets.cam(["leaves/ce", "leaves/motic"])')
    run_all(page, lab[0], "cam.ipynb")
    choose(page, expect, "class", ["cultivar 3"])
    choose(page, expect, "layer", ["layer2.0"])
    choose(page, expect, "variant", ["LayerCAM"])


def test_real_pictures(page, cifar_dir, tmp_path, expect):
    with jupyterlab(COMMAND, tmp_path / "lab", FSCIL_LAB_DATA=str(cifar_dir)) as address:
        panels = 'fl.widgets.Stepper("cifar100/ce")', 'fl.widgets.tsne("cifar100/ce", "tiger")'
        write(tmp_path / "lab", "real.ipynb", *panels)
        page.goto("about:blank")
        run_all(page, address, "real.ipynb")
        expect(page.locator(".widget-html img")).to_have_count(5 * 5 + 5 * 2)
        expect(page.get_by_text("plain (5)")).to_be_visible()
        spot = page.locator("[class^=fl-spots] i").last
        spot.hover()
        assert "image/jpeg" in spot.evaluate("i => getComputedStyle(i, '::after').backgroundImage")
        page.goto("about:blank")
