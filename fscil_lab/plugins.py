"""Finding a method or a head by name, the user's own included."""

import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from fscil_lab.errors import FscilError, check_choice
from fscil_lab.storage import digest

Kind = TypeVar("Kind")
FILE_MODULES = "fscil_lab_user_"


def find(what: str, given: object, built_in: Mapping[str, type[Kind]], base: type[Kind]) -> Kind:
    if isinstance(given, str) and ".py:" in given:
        file, _, name = given.rpartition(":")
        defined = vars(_run_file(Path(file).expanduser()))
        options = [k for k, v in defined.items() if isinstance(v, type) and issubclass(v, base)]
        check_choice(f"{what} in {file}", name, options)
        given = defined[name]
    elif isinstance(given, str):
        check_choice(what, given, built_in)
        given = built_in[given]
    if isinstance(given, type) and issubclass(given, base):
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
