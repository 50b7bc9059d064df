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

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"


def smaller(encoded: str) -> str:
    """Down to a palette: a quick one suits plots, and photos need a fitted one."""
    picture, buffer = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), io.BytesIO()
    how = Image.Quantize.FASTOCTREE if picture.getcolors(5000) else Image.Quantize.MEDIANCUT
    picture.quantize(256, how, kmeans=2).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def make_static(cell: nbformat.NotebookNode) -> None:
    """A saved widget shows an error without its kernel, so only its picture stays."""
    kept = []
    for output in cell.outputs:
        data = output.get("data", {})
        was_widget = data.pop(WIDGET, None)
        if "image/png" in data:
            data["image/png"] = smaller(data["image/png"])
        if "text/html" in data or "text/markdown" in data:
            data["text/plain"] = ""
        if output.get("name") != "stderr" and not (was_widget and "image/png" not in data):
            kept.append(output)
    cell.outputs = kept


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = {"FSCIL_LAB_CACHE": scratch, "HF_HOME": scratch, "HF_HUB_OFFLINE": "1"}
        plain = {k: v for k, v in os.environ.items() if not k.startswith("FSCIL_LAB")}
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        started = time.perf_counter()
        client.execute(cwd=scratch, env=plain | allocator.ENVIRONMENT | fresh)
        print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            make_static(cell)
    notebook.metadata["language_info"] = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for file in sorted(NOTEBOOKS.glob("*.ipynb")):
        if file.name[:2] in (sys.argv[1:] or [file.name[:2]]):
            refresh(file)
