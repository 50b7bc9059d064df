"""Arguments that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial, wraps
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
Classes = Annotated[
    str | None, Option(help="For a folder with two readings: top, deepest or TABLE.csv[:COLUMN].")
]
SKIP_BROKEN = Option("--skip-broken", help="Leave out unreadable files, and list them.")
SPLIT_OPTIONS = {
    "base": Annotated[int | None, Option(help="Classes in session 0.")],
    "ways": Annotated[int | None, Option(help="Classes in each later session.")],
    "shots": Annotated[int | None, Option(help="Training images of each new class.")],
    "sessions": Annotated[int | None, Option(help="Later sessions, if not all classes take part.")],
    "split_seed": Annotated[
        int | None, Option(help="Seeds the split of data that has none. Default: 0.")
    ],
    "order": Annotated[int | None, Option(metavar="SEED", help="Another order of the classes.")],
    "new": Annotated[list[str] | None, Option(metavar="NAME", help="A new class. Repeatable.")],
    "lists": Annotated[Path | None, Option(help="A folder of session_N.txt lists.")],
    "groups": Annotated[Path | None, Option(help="A filename,group table of related photos.")],
    "group_pattern": Annotated[str | None, Option(help="A regular expression for their names.")],
    "classes": Classes,
    "skip_broken": Annotated[bool | None, SKIP_BROKEN],
    "look_alikes": Annotated[
        bool | None, Option("--look-alikes", help="Only identical pictures count as copies.")
    ],
}
# What a file of weights or features does not say of itself.
STATED_OPTIONS = {
    "backbone": Annotated[str | None, Option(help="A file's network: a name or file.py:Class.")],
    "method": Annotated[str | None, Option(help="file.py:Class, for a run with its own head.")],
    "rotations": Annotated[int | None, Option(help="A checkpoint's virtual rotations: 2 or 4.")],
    "image_size": Annotated[
        int | None, Option(help="A checkpoint's. Default: the paper preset's.")
    ],
    "resize": Annotated[int | None, Option(help="Its short edge, before the centre is cut out.")],
    "mean": Annotated[tuple[float, float, float] | None, Option(help="Of its normalisation.")],
    "std": Annotated[tuple[float, float, float] | None, Option(help="Of its normalisation.")],
    "prefix": Annotated[str | None, Option(help="Which encoder, if a checkpoint holds several.")],
    "name": Annotated[str | None, Option(help="What to call an import in results.")],
    "pretraining": Annotated[str | None, Option(help="An import's: none, ImageNet, or words.")],
}

MethodName = Annotated[str, Option("--method", help="A method's name, or file.py:Class.")]
Preset = Annotated[str, Option(help="smoke, quick, fast, best or paper.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Repeatable.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: the best present.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
OwnBackbone = Annotated[
    str | None, Option("--backbone", help="file.py:Class, if the encoder is your own network.")
]
Precision = Annotated[str | None, Option(help="bfloat16, float16 or float32.")]
Force = Annotated[bool, Option("--force", help="Train again, and replace what is stored.")]
Lists = Annotated[Path | None, Option(help="PlantVillage's session_N.txt lists, if you have them.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
TensorBoard = Annotated[Path | None, Option(metavar="DIR", help="Also log the losses there.")]


def progress(tensorboard: Path | None) -> Any:
    from fscil_lab.training.tensorboard import TensorBoard

    return TensorBoard(tensorboard) if tensorboard else True


def _with_options(
    argument: str, group: dict[str, Any], command: Callable[..., None]
) -> Callable[..., None]:
    """Offer a group of options, and pass those that are given as one dictionary."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in group}
        command(**arguments, **{argument: {k: v for k, v in options.items() if v is not None}})

    own = [p for p in signature(command).parameters.values() if p.name != argument]
    for name, annotation in group.items():
        own.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(gathered)["__signature__"] = Signature(own)
    return gathered


with_split_options = partial(_with_options, "split", SPLIT_OPTIONS)
with_stated_options = partial(_with_options, "stated", STATED_OPTIONS)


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
