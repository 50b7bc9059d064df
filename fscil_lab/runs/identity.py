"""What makes two runs the same: settings, seed, data, and the code of the method."""

import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from fscil_lab import storage
from fscil_lab.config import Config
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.methods.method import Method

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
PLAIN = (bool, int, float, complex, str, bytes, type(None))


def code_identity(method: Method) -> str:
    return storage.digest(list(_describe(type(method), set(), ())))


def training_identity(method: Method, benchmark: Benchmark, seed: int) -> str:
    """Covers all that the trained weights depend on, a teacher included."""
    stage = method.earlier_stage(seed)
    return storage.digest(
        method.name,
        method.model_dump(mode="json"),
        code_identity(method),
        seed,
        benchmark.images.fingerprint(benchmark.base),
        benchmark.labels[benchmark.base].tobytes(),
        stage and training_identity(stage[0], benchmark, stage[1]),
    )


def data_identity(benchmark: Benchmark) -> str:
    """Covers all the images that a result depends on, so it names every broken one at once."""
    rows = benchmark.used_rows()
    return storage.digest(
        [benchmark.title, benchmark.classes, str(benchmark.protocol), len(benchmark.test)],
        benchmark.images.fingerprint(rows),
        benchmark.images.fingerprint(benchmark.shots.ravel()),
        benchmark.labels[rows].tobytes(),
    )


def _editable(module_name: str) -> bool:
    """A method's own code: ours under methods/, and the user's. Not torch's, nor our loop."""
    if module_name.startswith("fscil_lab."):
        return module_name.startswith("fscil_lab.methods")
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return module_name not in (*sys.builtin_module_names, "fscil_lab") and not file.startswith(
        INSTALLED
    )


def _describe(thing: Any, seen: set[int], names: tuple[str, ...]) -> Iterator[str]:
    """Words for a piece of code and all that it uses: helpers, classes and global values.

    It reads the code that is loaded, not files, so it sees a notebook cell's latest version and
    ignores comments and line numbers. `names` are the attributes that may be taken of a module.
    """
    if isinstance(thing, PLAIN):
        yield repr(thing)
    elif isinstance(thing, torch.Tensor | np.ndarray):
        yield storage.checksum({"": torch.as_tensor(thing).contiguous()})
    elif isinstance(thing, set | frozenset):
        yield from sorted(word for item in thing for word in _describe(item, seen, ()))
    elif isinstance(thing, tuple | list | dict):
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _describe(item, seen, ())
    elif isinstance(thing, ModuleType):
        used = [vars(thing)[n] for n in names if _editable(thing.__name__) and n in vars(thing)]
        yield from _describe(used, seen, ())
    elif id(thing) not in seen:
        seen.add(id(thing))
        yield from _describe_object(thing, seen)


def _describe_object(thing: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(thing, property | classmethod | staticmethod):
        yield from _describe(getattr(thing, "fget", None) or thing.__func__, seen, ())  # type: ignore[union-attr]
    elif isinstance(thing, FunctionType):
        function = inspect.unwrap(thing)
        yield function.__name__
        if _editable(function.__module__):
            yield from _describe_function(function, seen)
    elif isinstance(thing, type):
        yield thing.__name__
        for owner in thing.__mro__:
            if _editable(owner.__module__):
                for name, member in vars(owner).items():
                    if name not in PRESET_HOOKS and (
                        name in DUNDERS or not name.startswith(MACHINERY)
                    ):
                        yield from _describe(member, seen, ())
    elif isinstance(thing, Config):
        yield from _describe([type(thing), thing.model_dump()], seen, ())
    else:  # such as a loss module, or a partial function
        state = {k: v for k, v in getattr(thing, "__dict__", {}).items() if "hook" not in k}
        partial = [getattr(thing, name, None) for name in ("func", "args", "keywords")]
        yield from _describe([type(thing), state, partial], seen, ())


# Presets are left out, as the settings that they produce are in the identity already.
PRESET_HOOKS = ("published", "shortened", "tuned", "resolve")
DUNDERS = ("__init__", "__call__")
MACHINERY = ("__", "_abc_", "model_")


def _describe_function(function: FunctionType, seen: set[int]) -> Iterator[str]:
    names: list[str] = []
    loaded: list[str] = []

    def instructions(code: CodeType) -> Iterator[str]:
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield from instructions(step.argval)
                continue
            yield from (step.opname, *_describe(step.argval, seen, ()))
            (loaded if step.opname == "LOAD_GLOBAL" else names).append(str(step.argval))

    yield from instructions(function.__code__)
    used = [function.__globals__[n] for n in dict.fromkeys(loaded) if n in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    for value in (*used, function.__defaults__, function.__kwdefaults__):
        yield from _describe(value, seen, tuple(dict.fromkeys(names)))
