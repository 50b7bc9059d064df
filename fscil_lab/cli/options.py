"""Arguments that several commands share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from fscil_lab.errors import FscilError

Dataset = Annotated[
    str,
    Argument(
        help="cifar100, miniimagenet, cub200, plantvillage, cotton, soy, leaves, or a folder with "
        "a subfolder for each class."
    ),
]
Data = Annotated[Path | None, Option(help="Where named data sets lie, or are downloaded to.")]
Base = Annotated[int | None, Option(help="Classes in session 0.")]
Ways = Annotated[int | None, Option(help="Classes in each later session.")]
Shots = Annotated[int | None, Option(help="Training images of each new class.")]
Sessions = Annotated[int | None, Option(help="Later sessions, if not all classes take part.")]
SplitSeed = Annotated[int | None, Option(help="Seeds a split that we make. Default: 0.")]
Lists = Annotated[Path | None, Option(help="A folder of session_N.txt lists.")]
Groups = Annotated[Path | None, Option(help="A filename,group table of photos of one subject.")]
GroupPattern = Annotated[str | None, Option(help="A regular expression for a file's subject.")]

MethodName = Annotated[str, Option("--method", help="A method's name, or file.py:Class.")]
Preset = Annotated[str, Option(help="smoke, quick, fast, best or paper.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Repeatable.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: the best present.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Out = Annotated[Path, Option(help="The folder to write to.")]

SPLIT_OPTIONS = (
    "base",
    "ways",
    "shots",
    "sessions",
    "split_seed",
    "lists",
    "groups",
    "group_pattern",
)


def split_options(context: Context) -> dict[str, Any]:
    """The options of `fscil_lab.benchmark` that this command was given, `data` aside."""
    return {k: v for k, v in context.params.items() if k in SPLIT_OPTIONS and v is not None}


def parse_settings(pairs: list[str] | None, option: str = "--set") -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise FscilError(f"{option} takes KEY=VALUE, not {pair!r}.")
        settings[key.strip().replace("-", "_")] = value.strip()
    return settings


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Whatever a library or a user's method prints goes to standard error, not into our JSON."""
    with redirect_stdout(sys.stderr):
        yield


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=1, allow_nan=False))
