"""Run notebooks as a new user would, offline with an empty cache, and keep small static outputs.

Usage: python docs/refresh_notebooks.py [NUMBER...]
"""

import base64
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from fscil_lab import allocator
from fscil_lab.jupyter import keep_pictures

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def smaller(encoded: str) -> str:
    """Down to a palette: a quick one suits plots, and photos need a fitted one."""
    picture, buffer = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), io.BytesIO()
    how = Image.Quantize.FASTOCTREE if picture.getcolors(5000) else Image.Quantize.MEDIANCUT
    picture.quantize(256, how, kmeans=2).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def make_small(cell: nbformat.NotebookNode) -> None:
    cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    for output in cell.outputs:
        data = output.get("data", {})
        if "image/png" in data:
            data["image/png"] = smaller(data["image/png"])
        if "text/html" in data or "text/markdown" in data:
            data["text/plain"] = ""


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = {"FSCIL_LAB_CACHE": scratch, "HF_HOME": scratch, "HF_HUB_OFFLINE": "1"}
        plain = {k: v for k, v in os.environ.items() if not k.startswith("FSCIL_LAB")}
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        started, first = time.perf_counter(), []

        def seconds() -> float:
            return time.perf_counter() - started

        client.on_cell_executed = lambda cell, **_: cell.outputs and first.append(seconds())
        client.execute(cwd=scratch, env=plain | allocator.ENVIRONMENT | fresh)
    print(
        f"{path.name}: {first[0]:.1f} s to its first result, {seconds():.0f} s in all", flush=True
    )
    keep_pictures({"type": "notebook", "content": notebook})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            make_small(cell)
    notebook.metadata["language_info"] = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for file in sorted(NOTEBOOKS.glob("*.ipynb")):
        if file.name[:2] in (sys.argv[1:] or [file.name[:2]]):
            refresh(file)
