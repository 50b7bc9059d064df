"""The `fscil-lab` command. Commands import what they need when they run, so that help is quick."""

import sys

import typer

from fscil_lab import allocator
from fscil_lab.cli import benchmarks, photos, workbench
from fscil_lab.errors import FscilError

app = typer.Typer(
    help="A workbench for few-shot class-incremental learning.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (workbench.app, benchmarks.app, photos.app):
    app.add_typer(commands)


def main() -> None:
    allocator.keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):  # a Windows pipe cannot encode every class name
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="fscil-lab")
    except (FscilError, OSError) as error:
        sys.exit(f"Error: {error}")
