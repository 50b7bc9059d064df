"""Arguments that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fscil_lab.errors import FscilError

Dataset = Annotated[
    str,
    Argument(
        help="cifar100, miniimagenet, cub200, plantvillage, cotton, soy, leaves, or a folder with "
        "a subfolder for each class."
    ),
]
Data = Annotated[Path | None, Option(help="Where named data sets lie, or are downloaded to.")]
SPLIT_OPTIONS = {
    "base": Annotated[int | None, Option(help="Classes in session 0.")],
    "ways": Annotated[int | None, Option(help="Classes in each later session.")],
    "shots": Annotated[int | None, Option(help="Training images of each new class.")],
    "sessions": Annotated[int | None, Option(help="Later sessions, if not all classes take part.")],
    "split_seed": Annotated[int | None, Option(help="Seeds a split that we make. Default: 0.")],
    "lists": Annotated[Path | None, Option(help="A folder of session_N.txt lists.")],
    "groups": Annotated[Path | None, Option(help="A filename,group table of related photos.")],
    "group_pattern": Annotated[str | None, Option(help="A regular expression for their names.")],
}

MethodName = Annotated[str, Option("--method", help="A method's name, or file.py:Class.")]
Preset = Annotated[str, Option(help="smoke, quick, fast, best or paper.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Repeatable.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: the best present.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Out = Annotated[Path, Option(help="The folder to write to.")]


def with_split_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the options of `fscil_lab.benchmark`, and pass those that are given as `split`."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in SPLIT_OPTIONS}
        command(split={k: v for k, v in options.items() if v is not None}, **arguments)

    own = [p for p in signature(command).parameters.values() if p.name != "split"]
    for name, annotation in SPLIT_OPTIONS.items():
        own.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(gathered)["__signature__"] = Signature(own)
    return gathered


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
