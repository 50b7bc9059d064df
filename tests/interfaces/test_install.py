"""The installed package is whole, outside the checkout. Its dependencies are borrowed from here."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from browser import chromium, jupyterlab, run_all
from helpers import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-build-isolation"]


def install(requirement, folder):
    venv.create(folder)
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    python = shutil.which("python", path=paths["scripts"])
    # A plain path adds the libraries, but not the checkout's own editable link.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [*PIP, "--python", python, "install", *ALONE, "--ignore-installed", requirement]
    subprocess.run(command, check=True)
    return python, shutil.which("fscil-lab", path=paths["scripts"])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_lab_learn_and_predict(source, photos, tmp_path, monkeypatch):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
        assert requirement.stat().st_size < 45e6
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    python, command = install(requirement, tmp_path / "new environment")
    monkeypatch.chdir(tmp_path)
    where = subprocess.check_output(
        [python, "-c", "import fscil_lab; print(fscil_lab.__file__)"], text=True
    )
    assert "new environment" in where

    subprocess.run([command, "learn", "my model", photos, "--encoder", "leaves/ce"], check=True)
    answers = json.loads(
        subprocess.check_output([command, "predict", "my model", photos / "class 3", "--json"])
    )
    assert {answer["label"] for answer in answers} == {"class 3"}

    shared = Path(sysconfig.get_path("data"), "share/jupyter")
    lab = {"JUPYTERLAB_DIR": str(shared / "lab"), "JUPYTER_PATH": str(shared)}
    with chromium() as page, jupyterlab([command], tmp_path / "course", **lab) as address:
        run_all(page, address, "00_start.ipynb")
        page.locator("img.widget-image").first.wait_for()
        assert "Traceback" not in page.inner_text(".jp-Notebook")
    assert len(list((tmp_path / "course").glob("*.ipynb"))) == 15
