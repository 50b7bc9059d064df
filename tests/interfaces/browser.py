"""JupyterLab as `fscil-lab lab` starts it, and a real browser on it."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE = 60_000  # milliseconds
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def jupyterlab(command, folder, **environment):
    """Yields the address, with its token."""
    private = Path(f"{folder} settings")
    folders = {name: str(private / name) for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")}
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
    ]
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
        page = browser.new_page(viewport={"width": 1400, "height": 1500})
        page.set_default_timeout(PATIENCE)
        yield page
        browser.close()


def run_all(page, address, notebook):
    page.goto(address.format(f"lab/tree/{notebook}"))
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
    running = page.locator(".jp-InputPrompt", has_text="[*]").first
    for _ in range(3):  # on a busy machine, a kernel that is still starting loses the click
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        with suppress(pytest.importorskip("playwright.sync_api").TimeoutError):
            running.wait_for(state="attached", timeout=10_000)
            page.wait_for_timeout(1000)  # for its jump to the last cell
            if running.count():
                return


def to_the_top(page):
    """Run All jumps to the last cell."""
    page.locator(".jp-WindowedPanel-outer").evaluate("panel => panel.scrollTo(0, 0)")
