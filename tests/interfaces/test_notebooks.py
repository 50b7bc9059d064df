"""nbval runs notebooks/ itself, offline. These cover real data, the solutions and nbval's teeth."""

import os
import re
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# nbval's own run has these. Notebook 06 still trains on CIFAR-100.
OFFLINE_ONLY = ("fl.widgets.sweep(", "variants,", "fl.FineTune(", "papers.export(")


def nbval(folder, **environment):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--nbval-lax",
        "--nbval-current-env",
        "-q",
        "--tb=short",
    ]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


def solved(notebook):
    """After each folded solution, run it, and assert the check of the exercise above."""
    cells = []
    for cell in notebook.cells:
        if cell.cell_type == "code" and any(slow in cell.source for slow in OFFLINE_ONLY):
            continue
        cells.append(cell)
        if solution := re.search(
            r"Solution</summary>\s*```python\n(.*?)```", cell.source, re.DOTALL
        ):
            check = cells[-2].source[cells[-2].source.index("fl.check(") :]
            cells.append(nbformat.v4.new_code_cell(f'{solution[1]}assert {check} == "Right."'))
    assert any(cell.source.endswith('== "Right."') for cell in cells)
    return nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_on_real_cifar_with_its_solutions(path, cifar_dir, tmp_path):
    nbformat.write(solved(nbformat.read(path, 4)), tmp_path / path.name)
    done = nbval(tmp_path, FSCIL_LAB_DATA=str(cifar_dir), FSCIL_LAB_OUTPUT=str(tmp_path))
    assert done.returncode == 0, done.stdout


def test_planted_error_fails(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    notebook.cells[2].source = notebook.cells[2].source.replace("cifar100/ce", "cifar100/planted")
    notebook.cells = notebook.cells[:3]
    nbformat.write(notebook, tmp_path / "planted.ipynb")
    done = nbval(tmp_path)
    assert done.returncode == 1
    assert "cifar100/planted" in done.stdout


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_reads_well_without_a_kernel(path):
    text = path.read_text("utf-8")
    assert "image/png" in text
    assert "jupyter.widget" not in text
    assert '"output_type": "error"' not in text
    assert len(text) < 700_000
