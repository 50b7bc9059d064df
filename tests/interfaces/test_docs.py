"""Every runnable block of the manual, in order, in a folder with the files that it names."""

import re
import shlex

import pytest
from helpers import ROOT, picture, write_folder
from typer.testing import CliRunner

from fscil_lab.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    found = re.findall(
        r"^```(bash|python)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    return [(kind, code) for kind, code in found if "venv" not in code]  # .ci/run does those


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", [f"class {number}" for number in range(1, 7)], 8)
    (tmp_path / "unsorted").mkdir()
    picture(9, 0).save(tmp_path / "unsorted/new.jpg")
    for kind, code in blocks(page):
        # A shipped encoder stands in for the download; test_classifier.py tries the real one.
        code = code.replace("dinov2-small", "leaves/motic").replace("quick", "smoke")
        if kind == "python":
            exec(code, {})
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            arguments += ["--encoder", "leaves/motic"] * (arguments[0] == "learn")
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, done.exit_code) == ("fscil-lab", 0), done.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
