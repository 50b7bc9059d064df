"""Commands for the notebooks and for what ships with them."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from fscil_lab import allocator
from fscil_lab.cli import options as o
from fscil_lab.errors import FscilError, listing
from fscil_lab.paths import cache_root

app = Typer()


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    context: Context,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("fscil-notebooks"),
) -> None:
    """Copy the notebooks to DIR, never over edited ones, and start JupyterLab.

    Further options, such as --no-browser or --port=8890, go to JupyterLab.
    """
    from jupyterlab.labapp import LabApp

    from fscil_lab.lessons import copy_notebooks

    passed_on = list(context.args)
    if str(folder).startswith("-"):  # no DIR was given, so the first option landed here
        folder, passed_on = Path("fscil-notebooks"), [str(folder), *passed_on]
    if kept := copy_notebooks(folder):
        print(f"Kept your versions of {', '.join(kept)}.")
    for name, value in allocator.ENVIRONMENT.items():  # the kernels inherit it
        os.environ.setdefault(name, value)
    start = [
        f"--ServerApp.root_dir={folder.resolve()}",
        "--LabApp.default_url=/lab/tree/00_start.ipynb",
    ]
    LabApp.launch_instance([*start, *passed_on])


@app.command()
def figures(
    out: o.Out,
    items: Annotated[list[str] | None, Argument(help="Such as motic_fig6. Default: all.")] = None,
    runs: Annotated[Path | None, Option(help="Your runs. Default: ./runs, if it exists.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Also files that you edited.")] = False,
    captions: Annotated[bool, Option(help="In the pictures too, beside their .txt files.")] = True,
    device: o.Device = None,
    data: o.Data = None,
) -> None:
    """Write every figure and table of both papers, from the runs that exist."""
    from fscil_lab import papers
    from fscil_lab.devices import default_device

    runs = runs or (Path("runs") if Path("runs").is_dir() else None)
    with default_device(device):
        print(papers.export(out, papers.Evidence(runs, data), items or (), overwrite, captions))


@app.command()
def reproduce(
    item: Annotated[str, Argument(help="Such as motic_table4.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the runs.")] = False,
    runs: Annotated[Path, Option(help="The folder for the runs.")] = Path("runs"),
    preset: o.Preset = "paper",
    seeds: int = 1,
    scheduler: o.Scheduler = None,
    device: o.Device = None,
    data: o.Data = None,
    lists: o.Lists = None,
) -> None:
    """List the runs behind a figure or a table, with their time, and carry them out."""
    from fscil_lab import papers

    print(papers.plan(item, runs, preset, seeds, data, device, lists), flush=True)
    if not dry_run:
        done = papers.reproduce(item, runs, preset, seeds, data, device, scheduler, lists=lists)
        print(done)
        if left := int((done["state"] != "done").sum()):
            sys.exit(f"Error: {left} of {len(done)} runs are not done.")


@app.command()
def record(
    out: o.Out,
    names: Annotated[list[str] | None, Argument(help="Such as cifar100/fast.")] = None,
    missing: Annotated[bool, Option("--missing", help="All that OUT lacks, in order.")] = False,
    runs: Annotated[Path | None, Option(help="Where to train. Default: in the cache.")] = None,
    encoder: Annotated[Path | None, Option(help="A run or a file, in place of training.")] = None,
    credit: Annotated[str | None, Option(help="Who trained an encoder file.")] = None,
    hardware: Annotated[str | None, Option(help="What an encoder file was trained on.")] = None,
    data: o.Data = None,
    lists: o.Lists = None,
) -> None:
    """Remake the recordings that ship with the package. Repeat the command to resume."""
    from fscil_lab.papers.record import Recorder

    recorder = Recorder(out, data, lists, runs)
    if not (names or missing):
        raise FscilError(f"Name a recording, or pass --missing for: {listing(recorder.missing())}.")
    for name in names or recorder.missing():
        recorder.make(name, encoder, credit, hardware)
        print(f"Recorded {name}.", flush=True)


@app.command()
def cache(
    prune: Annotated[bool, Option("--prune", help="Delete what comes back by itself.")] = False,
) -> None:
    """Show what the cache holds. Pruning keeps runs, teachers and data sets."""
    from fscil_lab import cache

    if prune:
        print(f"Freed {cache.prune() / 1e6:,.1f} MB.")
    print(f"The cache is {cache_root()}.")
    for shelf in cache.shelves():
        kept = "" if shelf.prunable else "; pruning keeps them"
        print(f"{shelf.size / 1e6:10,.1f} MB  {shelf.folder.name:9} {shelf.holds}{kept}")
