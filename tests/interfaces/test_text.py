"""Users' text stays text, wherever it is shown."""

import csv
import html
import io
import shutil
import subprocess
import warnings
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

import fscil_lab as fl
from fscil_lab.plots import style
from fscil_lab.tables import Table

NAMES = ["<b>x</b>", "a_b & 50%", "$x$", "=1+1", "叶子"]


@pytest.fixture
def named(leaves):
    return replace(
        leaves, name="folder", classes=(*leaves.classes[:20], *NAMES, *leaves.classes[25:])
    )


def test_in_plots(named, monkeypatch):
    if len(style._settings()["font.family"]) == 1:
        pytest.skip("needs a font with Chinese characters, such as Noto Sans CJK")
    monkeypatch.setattr(MathTextParser, "parse", None)
    result = fl.evaluate("leaves/motic", named)
    for figure in (
        fl.plots.session_figure(result, 1),
        fl.plots.samples_figure(named, 1),
        fl.plots.comparison_figure(dict.fromkeys(NAMES, result)),
    ):
        with warnings.catch_warnings(action="error"):  # a missing glyph warns
            figure.files()
        assert set(NAMES) <= {text.get_text().split(": ")[0] for text in figure.findobj(Text)}


def test_in_html():
    markup = Table({"class": NAMES}).captioned(NAMES[0], NAMES[0])._repr_html_()
    assert all(html.escape(name) in markup for name in NAMES)
    assert "<b>" not in markup
    assert "mathjax_ignore" in markup


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1),
        min_size=1,
    )
)
def test_in_spreadsheets(names):
    text = Table({"class": names, "score": -0.5}).spreadsheet().decode("utf-8-sig")
    _, *rows = csv.reader(io.StringIO(text, newline=""))
    for name, (cell, score) in zip(names, rows, strict=True):
        assert (cell in (name, f"'{name}"), score) == (True, "-0.5")
        assert cell[0] not in "=+-@\t\r"


def test_in_latex(tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    names = [*NAMES[:4], r"\input{x}", "[1]", "#1"]
    table = Table({"class": names}).captioned("100% & more").latex()
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + table + r"\end{document}", "utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    shown = subprocess.check_output(["pdftotext", "t.pdf", "-"], cwd=tmp_path, text=True)
    assert all(name.replace("_", " ") in shown.replace("_", " ") for name in names)  # _ is a rule
    assert "叶子" in Table({"class": NAMES}).latex()
