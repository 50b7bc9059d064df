"""What makes two runs the same: settings, seed, data, and the code of the method."""

import dis
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from fscil_lab import storage
from fscil_lab.config import Config
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.methods.method import Method

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)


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
    if module_name in ("fscil_lab", *sys.builtin_module_names):
        return False
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""  # a notebook has none
    return not file.startswith(INSTALLED)


def _matters(member: str) -> bool:
    """Not Python's or pydantic's machinery, nor presets, whose settings are counted anyway."""
    if member in ("published", "shortened", "tuned", "resolve"):
        return False
    return member in ("__init__", "__call__") or not member.startswith(("__", "_abc_", "model_"))


def _describe(thing: Any, seen: set[int], names: tuple[str, ...]) -> Iterator[str]:
    """Words for a piece of code and all that it uses: helpers, classes and global values.

    It reads the code that is loaded, not files, so it sees a notebook cell's latest version and
    ignores comments and line numbers. `names` are the attributes that may be taken of a module.
    """
    if isinstance(thing, PLAIN):
        yield repr(thing)
    elif isinstance(thing, torch.Tensor):
        yield storage.checksum({"": thing})
    elif isinstance(thing, np.ndarray):
        yield storage.digest(thing.tobytes())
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
    if isinstance(thing, property):
        yield from _describe(thing.fget, seen, ())
    elif isinstance(thing, classmethod | staticmethod):
        yield from _describe(thing.__func__, seen, ())
    elif isinstance(thing, FunctionType):
        yield from (thing.__name__, *_describe(getattr(thing, "__wrapped__", None), seen, ()))
        if _editable(thing.__globals__.get("__name__", "")):
            yield from _describe_function(thing, seen)
    elif isinstance(thing, type):
        owners = [owner for owner in thing.__mro__ if _editable(owner.__module__)]
        members = [m for owner in owners for name, m in vars(owner).items() if _matters(name)]
        yield from (thing.__name__, *_describe(members, seen, ()))
    elif isinstance(thing, Config):
        yield from _describe([type(thing), thing.model_dump()], seen, ())
    elif isinstance(thing, partial):
        yield from _describe([thing.func, thing.args, thing.keywords], seen, ())
    elif getattr(thing, "__dict__", None):  # such as a loss module
        state = {name: value for name, value in vars(thing).items() if "hook" not in name}
        yield from _describe([type(thing), state], seen, ())
    else:  # such as torch.relu, or a range
        yield from (re.sub(r"0x\w+", "", repr(thing)), *_describe(type(thing), seen, ()))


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
