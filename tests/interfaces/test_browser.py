import nbformat
import pytest
from browser import chromium, jupyterlab, run_all, to_the_top
from helpers import COMMAND, picture


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def lab(page, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab") / "my notebooks"
    with jupyterlab(COMMAND, folder) as address:
        yield address, folder


@pytest.fixture
def expect():
    return pytest.importorskip("playwright.sync_api").expect


def write(folder, name, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in ("import fscil_lab as fl", *cells)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / name)


def test_stepper(page, lab, expect):
    run_all(page, lab[0], "00_start.ipynb")
    to_the_top(page)
    image, session = page.locator("img.widget-image"), page.locator(".widget-slider").first
    before = image.get_attribute("src")
    session.locator(".noUi-handle").press("ArrowRight")
    expect(session.locator(".widget-readout")).to_have_text("2")
    expect(image).not_to_have_attribute("src", before)
    page.locator(".widget-play button").first.click()
    expect(session.locator(".widget-readout")).to_have_text("8")
    expect(page.locator(".jp-RenderedText[data-mime-type$=stderr]")).to_have_count(0)


def test_stop_is_heard_during_run_all(page, lab, expect):
    start = (
        'panel = fl.widgets.train(fl.benchmark("leaves"), fl.MoTiC(epochs=9999), "smoke")\npanel'
    )
    write(lab[1], "stop.ipynb", start, "run = await panel", "run")
    run_all(page, lab[0], "stop.ipynb")
    expect(page.get_by_text("s left; ce")).to_be_visible()
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("Run it again to resume").first).to_be_visible()  # the waiting cell's
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("s left; ce")).to_be_visible()
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("Stopped, and saved")).to_be_visible()


def test_cam_panel(page, lab, expect):
    run_all(page, lab[0], "07_cam.ipynb")
    to_the_top(page)
    image = page.locator("img.widget-image")
    for control, option in (
        ("class", "cultivar 3"),
        ("layer", "layer2.0"),
        ("variant", "LayerCAM"),
    ):
        before = image.get_attribute("src")
        page.get_by_label(control, exact=True).select_option(label=option)
        expect(image).not_to_have_attribute("src", before)


def test_uploads_and_odd_names(page, lab, expect, tmp_path):
    names = ["<b>x</b>", "a_b & 50%", "$x$", "=1+1", "叶子"]
    table = f"from fscil_lab.tables import Table\nTable({{'name': {names}}})"
    write(lab[1], "teach.ipynb", table, 'fl.widgets.Teach(fl.Classifier("leaves/ce"))')
    run_all(page, lab[0], "teach.ipynb")

    def upload(button, label):
        picture(label, 0).save(tmp_path / f"{label}.png")
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name=button).click()
        chooser.value.set_files(tmp_path / f"{label}.png")

    for count, name in enumerate(names, 1):
        page.get_by_placeholder("its name").fill(name)
        upload("Upload its photos", count)
        expect(page.get_by_role("button", name="Upload its photos (1)")).to_be_visible()
        page.get_by_role("button", name="Learn", exact=True).click()
        expect(page.get_by_text(f"{count} classes")).to_be_visible()
    upload("Upload photos to try", 3)
    expect(page.get_by_label("it is really")).to_have_value("$x$")
    page.get_by_role("button", name="Correct").click()
    expect(page.get_by_text("Learnt this photo as $x$.")).to_be_visible()
    expect(page.get_by_label("it is really").locator("option")).to_have_text(names)
    expect(page.locator(".jp-OutputArea td")).to_have_text(names)
