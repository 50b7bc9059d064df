"""JupyterLab as `fscil-lab lab` starts it, and a real browser on it."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE = 120_000  # milliseconds
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def jupyterlab(command, folder, **environment):
    """Yields the address, with its token."""
    private = Path(f"{folder} settings")
    folders = {name: str(private / name) for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")}
    # Every cell is then in the page, and not only those in view.
    settings = private / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
    ]
    options += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(
        [*command, "lab", folder, *options], env=os.environ | folders | environment
    ) as server:
        try:
            while not (files := [f for f in private.glob("*/jpserver-*.json") if f.stat().st_size]):
                assert server.poll() is None, "JupyterLab did not start"
                time.sleep(0.1)
            about = json.loads(files[0].read_text())
            yield f"http://127.0.0.1:{about['port']}/{{}}?reset&token={about['token']}"
        finally:
            server.terminate()


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    playwright.expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 1500})
        page.set_default_timeout(PATIENCE)
        yield page
        browser.close()


NOTEBOOK = "jupyterapp.shell.currentWidget"


def write(folder, name, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in ("import fscil_lab as fl", *cells)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / name)


def open_notebook(page, address, notebook):
    """With a fresh kernel that has answered once. One that is still starting loses a click."""
    if page.url.startswith("http"):
        page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
    page.goto(address.format(f"lab/tree/{notebook}"))
    page.wait_for_function(f"window.jupyterapp && {NOTEBOOK}?.sessionContext?.session?.kernel")
    page.evaluate(f"{NOTEBOOK}.sessionContext.session.kernel.info")
    execute(page, "0")


def execute(page, code):
    """Run code beside the cells, once they are done. It must raise nothing."""
    call = f"code => {NOTEBOOK}.sessionContext.session.kernel.requestExecute({{code}}).done"
    reply = page.evaluate(f"code => ({call})(code).then(reply => reply.content)", code)
    assert reply["status"] == "ok", reply


def command(page, name, wait=True):
    page.evaluate(f"{'' if wait else 'void '}jupyterapp.commands.execute('{name}').then(() => 0)")


def run_all(page, address, notebook, wait=True):
    open_notebook(page, address, notebook)
    command(page, "notebook:run-all-cells", wait)


def run_cell(page, containing, text=None, wait=True):
    """Run the first code cell that has some words, as a student would after typing `text`."""
    page.evaluate(
        f"""([words, text]) => {{
            const cells = {NOTEBOOK}.content.widgets.map(cell => cell.model.sharedModel);
            const at = cells.findIndex(c => c.cell_type == "code" && c.source.includes(words));
            if (text) cells[at].source = cells[at].source.replace(words, text);
            {NOTEBOOK}.content.activeCellIndex = at;
        }}""",
        [containing, text],
    )
    command(page, "notebook:run-cell", wait)
