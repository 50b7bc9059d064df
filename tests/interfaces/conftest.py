import pytest
from browser import chromium, jupyterlab
from helpers import COMMAND


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        opened.on("dialog", lambda dialog: dialog.accept())  # leaving an unsaved notebook
        yield opened


@pytest.fixture(scope="module")
def lab(page, tmp_path_factory):
    """The address of a JupyterLab, and the folder of its notebooks."""
    folder = tmp_path_factory.mktemp("lab") / "my notebooks"
    with jupyterlab(COMMAND, folder, FSCIL_LAB_OUTPUT="") as address:
        yield address, folder


@pytest.fixture
def expect():
    return pytest.importorskip("playwright.sync_api").expect
