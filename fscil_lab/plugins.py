"""Finding a method, a head or a network by name, the user's own included."""

import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fscil_lab.errors import FscilError, check_choice
from fscil_lab.storage import digest

Kind = TypeVar("Kind")
FILE_MODULES = "fscil_lab_user_"


def names_a_file(given: object) -> bool:
    return isinstance(given, str) and ".py:" in given.lower()


def from_file(what: str, reference: str, fits: Callable[[Any], bool]) -> Any:
    """The object that `file.py:Name` stands for."""
    file, _, name = reference.rpartition(":")
    defined = vars(_run_file(Path(file).expanduser()))
    check_choice(f"{what} in {file}", name, [key for key, value in defined.items() if fits(value)])
    return defined[name]


def find(what: str, given: Any, built_in: Mapping[str, type[Kind]], base: type[Kind]) -> Kind:
    """An instance of `base` from a built-in's name, `file.py:Class`, a class, or as it is."""

    def is_kind(value: Any) -> bool:
        return isinstance(value, type) and issubclass(value, base)

    if names_a_file(given):
        given = from_file(what, given, is_kind)
    elif isinstance(given, str):
        check_choice(what, given, built_in, also="file.py:Class")
        given = built_in[given]
    if is_kind(given):
        given = given()
    if not isinstance(given, base):
        raise FscilError(f"{given!r} is not a {what}: give a name or a fscil_lab.{base.__name__}.")
    return given


def _run_file(path: Path) -> types.ModuleType:
    """From its text, every time: an import could serve the bytecode of an earlier version."""
    if not path.is_file():
        raise FscilError(f"There is no file {path}.")
    path, source = path.resolve(), path.read_bytes()
    module = types.ModuleType(FILE_MODULES + digest(str(path), source))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:  # so that it can import its neighbours, as a script can
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module
