import csv
import json
import shutil
import subprocess
from itertools import groupby

import pytest
from helpers import cli, same_weights

import fscil_lab as fl
from fscil_lab import papers
from fscil_lab.evaluation import published
from fscil_lab.features.recordings import Recording
from fscil_lab.papers.record import Recorder

NAMES = [f"motic_fig{n}" for n in range(1, 8)] + [f"motic_table{n}" for n in range(1, 5)]
NAMES += [f"ssfe_fig{n}" for n in range(1, 4)] + [f"ssfe_table{n}" for n in range(1, 11)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    assert cli("figures", "--out", "all", "--data", "none", cwd=folder).returncode == 0
    return folder / "all"


def test_every_item_is_written_and_says_what_it_is(exported):
    for name in NAMES:
        for suffix in ("csv", "tex") if "table" in name else ("png", "pdf", "json", "txt"):
            assert (exported / f"{name}.{suffix}").stat().st_size > 50
    evidence = {
        row["item"]: row["evidence"]
        for row in json.loads((exported / "index.json").read_text())["items"]
    }
    chosen = [evidence[name] for name in ("motic_fig5", "motic_fig6", "ssfe_table1")]
    assert chosen == ["drawn on leaves", "measured", "quoted"]
    both = ("motic_table3", "motic_table4", "ssfe_table3", "ssfe_table6", "ssfe_table9")
    assert {evidence[name] for name in both} == {"measured and quoted"}
    about = json.loads((exported / "motic_fig6.json").read_text())
    assert (about["seed"], len(about["samples"])) == (0, 400)


def test_tables_hold_every_printed_number(exported):
    assert len(published.entries()) == 950
    for (paper, number), entries in published.entries().groupby(["paper", "table"]):
        with (exported / f"{paper}_table{number}.csv").open(encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["source"].startswith("quoted")]
        cells = [
            float(cell) for row in rows for cell in row.values() if cell.replace(".", "").isdigit()
        ]
        assert sorted(cells) == pytest.approx(sorted(entries["value"]))
    assert "68.88" in (exported / "motic_table3.tex").read_text()


def test_our_rows_stand_like_with_like():
    table = papers.make("ssfe_table3")
    ours = table[table["source"] != "quoted"]["method"]
    blocks = [block for block, _ in groupby(ours.str.extract(r"\((.*)")[0])]
    recipes = "resnet18, paper)", "resnet9, fast)"
    assert blocks == [recipe + score for score in (", weighted", "") for recipe in recipes]


def compiles(folder, body):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    document = preamble + body + r"\end{document}"
    (folder / "all.tex").write_text(document, "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"],
        cwd=folder,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    return done.returncode == 0


def test_latex_compiles(exported):
    tables = [rf"\input{{{name}}}\clearpage" for name in NAMES if "table" in name]
    figures = [rf"\includegraphics[width=9cm]{{{name}.pdf}}\par" for name in NAMES if "fig" in name]
    assert compiles(exported, "\n".join(tables + figures))


def test_exports_are_fit_for_a_publisher(exported, tmp_path):
    if not shutil.which("pdffonts"):
        pytest.skip("needs poppler's tools")

    def poppler(tool, path, *rest):
        return subprocess.check_output([tool, path, *rest], text=True)

    for path in exported.glob("*_fig*.pdf"):
        assert "Type 3" not in poppler("pdffonts", path)
        assert "_" not in poppler("pdftotext", path, "-"), path
    for path in exported.glob("*.tex"):
        assert r"\_" not in path.read_text("utf-8"), path
    for path in exported.glob("*table*.txt"):
        notes = path.read_text("utf-8").splitlines()
        assert len(set(notes)) == len(notes)

    papers.export(tmp_path, names=["motic_fig7"], captions=False)
    shown = [
        poppler("pdftotext", folder / "motic_fig7.pdf", "-") for folder in (exported, tmp_path)
    ]
    assert ["test images" in text for text in shown] == [True, False]
    assert ["diagonal" in text for text in shown] == [True, True]
    assert "test images" in (tmp_path / "motic_fig7.txt").read_text("utf-8")


def test_edited_output_is_not_overwritten(tmp_path):
    for _ in range(2):
        papers.export(tmp_path, names=["ssfe_table9"])
    (tmp_path / "ssfe_table9.tex").write_text("my edit")
    with pytest.raises(fl.FscilError, match=r"ssfe_table9\.tex"):
        papers.export(tmp_path, names=["ssfe_table9"])
    assert (tmp_path / "ssfe_table9.tex").read_text() == "my edit"


def test_dry_run_lists_runs_missing_data_and_time(tmp_path):
    done = cli(
        "reproduce", "ssfe_table9", "--dry-run", "--preset", "quick", "--data", "none", cwd=tmp_path
    )
    assert done.stdout.count("no data") == 2
    assert "spMohanty" in done.stdout
    assert "hours" in done.stdout
    assert not list(tmp_path.iterdir())


def test_estimate_grows_with_the_preset(tmp_path):
    quick, paper = (
        papers.plan("motic_table3", tmp_path, p, data=tmp_path)["minutes"].sum()
        for p in ("quick", "paper")
    )
    assert paper > 100 * quick > 0


def test_reproduced_runs_reach_the_tables_and_figures(cifar_dir, tmp_path):
    options = {"runs": tmp_path, "preset": "smoke", "seeds": 2, "data": cifar_dir}
    assert set(papers.reproduce("motic_table3", **options, progress=False)["state"]) == {"done"}
    assert papers.plan("motic_table3", **options)["minutes"].sum() == 0
    cifar = fl.benchmark("cifar100", data=cifar_dir)
    fl.sweep(cifar, "motic", {"lambda_moti": [3]}, "smoke", out=tmp_path / "more", progress=False)

    evidence = papers.Evidence(tmp_path, cifar_dir)
    table = papers.make("motic_table3", evidence)
    assert (
        table["source"].str.startswith("ours").sum()
        == 3 + papers.make("motic_table3")["source"].str.startswith("ours").sum()
    )
    assert any(
        "mean of 2 runs" in note and "not a published split (subset" in note for note in table.notes
    )
    assert (
        len(papers.make("motic_fig4", evidence).about["sweeps"])
        == len(fl.analysis.recorded_sweeps()) + 1
    )
    assert "CIFAR-100" in papers.make("motic_fig5", evidence).about["caption"]


def test_recording_holds_its_runs_encoder_and_result(smoke_run, tmp_path):
    recorder = Recorder(tmp_path)
    recorder.make("leaves/motic", smoke_run.folder)
    made = Recording("leaves/motic", tmp_path / "leaves/motic")
    assert same_weights(made.encoder, smoke_run.encoder)
    assert made.about["result"]["last"] == smoke_run.result.last
    assert "leaves/motic" not in recorder.missing()
    assert "leaves/ce" in recorder.missing()
