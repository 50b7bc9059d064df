"""A frozen copy of an object with all of the user's code that it reaches, and a name for that.

cloudpickle copies functions and classes together with the globals that they use. Training from
the copy means that a cell edited meanwhile changes nothing, and hashing the same walk tells
whether a stored run or feature came from this very code. Where the walk cannot see everything,
the snapshot is in `doubt`, and nothing stored is trusted. The bytes are never written to disk.
"""

import dis
import functools
import hashlib
import importlib.util
import io
import marshal
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle
from torch import Tensor

from fscil_lab import storage
from fscil_lab.plugins import FILE_MODULES

Thing = TypeVar("Thing")

STDLIB = sysconfig.get_path("stdlib")
OUR_LIBRARIES = {"fscil_lab", "torch", "torchvision", "numpy", "pydantic", "pydantic_core"}
# Code that finds other code by its name at run time would not find it in a copy.
LOOKS_UP_CODE = {"eval", "exec", "globals", "__import__"}
READS_OUTSIDE = {"open", "environ", "getenv", "import_module", "get_ipython", "from_pretrained"}
READS_OUTSIDE |= {"load", "load_file", "loadtxt", "read_text", "read_bytes", "read_csv"}
# What Python and pydantic derive from a class's body. It holds addresses and line numbers.
DERIVED = ("__pydantic_", "__signature__", "__slotnames__", "__firstlineno__", "_abc_impl")

_REGISTRY = threading.Lock()


@dataclass(frozen=True)
class Snapshot(Generic[Thing]):
    identity: str
    """Equal in any process for equal code and values, whatever the comments and blank lines."""
    doubt: str | None
    """Why an edit might leave `identity` as it is."""
    _pickled: bytes | None = field(repr=False)
    _live: Any = field(repr=False, default=None)

    @classmethod
    def of(cls, thing: Thing) -> "Snapshot[Thing]":
        with _users_modules_by_value():
            walk = _Identifier.walking(thing)
            if walk.uncopyable:
                return cls(walk.identity, walk.doubt, None, thing)
            try:
                _Copier(copy := io.BytesIO()).dump(thing)
                _Checker(io.BytesIO(copy.getvalue())).load()
            except Exception as error:  # each object refuses in a way of its own
                return cls(walk.identity, f"it cannot be copied ({error})", None, thing)
        return cls(walk.identity, walk.doubt, copy.getvalue())

    @property
    def is_copy(self) -> bool:
        return self._pickled is not None

    def restore(self) -> Thing:
        """A fresh copy, as it was when taken; the object itself if it could not be copied."""
        return self._live if self._pickled is None else pickle.loads(self._pickled)


def identify(thing: Any) -> str | None:
    """The identity that a snapshot would have, or None if that would be in doubt."""
    with _users_modules_by_value():
        walk = _Identifier.walking(thing)
    return None if walk.doubt else walk.identity


def _is_installed(path: str) -> bool:
    return path.startswith(STDLIB) or "site-packages" in path or "dist-packages" in path


def is_users(module_name: str) -> bool:
    """A notebook, a script, or a module that is neither installed nor ours."""
    top = module_name.partition(".")[0]
    if top in OUR_LIBRARIES or (top in sys.stdlib_module_names and top not in sys.modules):
        return False
    if top == "__main__" or top.startswith(FILE_MODULES) or top not in sys.modules:
        return True
    spec = getattr(sys.modules[top], "__spec__", None)
    if spec is None:
        return top not in sys.stdlib_module_names
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(not _is_installed(place) for place in places)


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    with _REGISTRY:
        before = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in list(sys.modules.items())
            if "." not in name and name not in before and is_users(name)
            if isinstance(module, ModuleType) and module.__name__ == name
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _Copier(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, functools._lru_cache_wrapper) and is_users(thing.__module__):
            return functools.cache, (thing.__wrapped__,)
        if isinstance(thing, CodeType):  # cloudpickle drops its file's name, which an error needs
            return marshal.loads, (marshal.dumps(thing),)
        reduced = super().reducer_override(thing)
        if isinstance(thing, type) and reduced is not NotImplemented and len(reduced) > 2:
            make, arguments, (members, slots), *rest = reduced
            # With its tracking id, loading would rewrite the user's class and not make another.
            arguments = (*arguments[:-2], None, arguments[-1])
            return make, arguments, (self.members(members), slots), *rest
        return reduced

    def members(self, members: dict[str, Any]) -> dict[str, Any]:
        """Without the local variables that pydantic keeps of where a class was defined."""
        return {k: v for k, v in members.items() if k != "__pydantic_parent_namespace__"}


class _Checker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if is_users(module):
            raise pickle.UnpicklingError(f"{name} is only referred to")
        return found


class _Identifier(_Copier):
    """The same walk into a hash, without what differs from one process to the next."""

    def __init__(self) -> None:
        self.hasher = hashlib.sha256()
        self.libraries: set[str] = set()
        self.doubt: str | None = None
        self.uncopyable = False
        super().__init__(self)

    @classmethod
    def walking(cls, thing: Any) -> "_Identifier":
        walk = cls()
        try:
            walk.dump(thing)
        except Exception as error:  # each object refuses in a way of its own
            walk.doubt, walk.uncopyable = f"it cannot be copied ({error})", True
        return walk

    @property
    def identity(self) -> str:
        return storage.digest(self.hasher.digest(), sorted(map(_installed_files, self.libraries)))

    def write(self, data: bytes) -> None:
        self.hasher.update(data)

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if isinstance(thing, FunctionType) and reduced is not NotImplemented:
            make, (code, *_), (members, slots), *rest = reduced  # less its file's path
            slots.pop("_cloudpickle_submodules")  # those that happen to have been imported
            return make, (code,), (members, slots), *rest
        return reduced

    def members(self, members: dict[str, Any]) -> dict[str, Any]:
        fields = members.get("__pydantic_fields__", {})
        defaults = {name: (f.default, f.default_factory, f.metadata) for name, f in fields.items()}
        return {k: v for k, v in members.items() if not k.startswith(DERIVED)} | defaults

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) is str:
            return sys.intern(thing)  # pickle writes a repeated object otherwise than an equal one
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, Tensor):
            kind = str(thing.dtype), tuple(thing.shape), thing.requires_grad
            return (*kind, storage.checksum({"": thing}))
        if isinstance(thing, CodeType):
            if not _is_installed(thing.co_filename):
                self._look_for_doubt(thing)
            names = thing.co_names, thing.co_varnames, thing.co_freevars, thing.co_cellvars
            call = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags
            return thing.co_code, thing.co_consts, thing.co_exceptiontable, names, call
        if isinstance(thing, ModuleType | FunctionType | type):
            self._note(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or "")
        return None

    def _note(self, module_name: str) -> None:
        top = module_name.partition(".")[0]
        if top not in OUR_LIBRARIES and top not in sys.stdlib_module_names and not is_users(top):
            self.libraries.add(top)

    def _look_for_doubt(self, code: CodeType) -> None:
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL" and step.argval in LOOKS_UP_CODE:
                self.doubt, self.uncopyable = f"{code.co_name} uses {step.argval}", True
            elif step.opname == "IMPORT_NAME":
                top = step.argval.partition(".")[0]
                spec = importlib.util.find_spec(top) if top and top not in sys.modules else None
                if spec and spec.origin and _is_installed(spec.origin):
                    self.libraries.add(top)
                elif is_users(top):
                    self.doubt = f"{code.co_name} imports {step.argval or 'a module'} as it runs"
                else:
                    self._note(top)
        if outside := sorted(READS_OUTSIDE.intersection(code.co_names)):
            self.doubt = f"{code.co_name} uses {outside[0]}, which reads what may have changed"


@functools.cache
def _installed_files(package: str) -> str:
    """Changes when an installed package is upgraded or edited."""
    spec = importlib.util.find_spec(package)
    files = [Path(spec.origin)] if spec and spec.has_location and spec.origin else []
    for folder in (spec and spec.submodule_search_locations) or ():
        files += sorted(Path(folder).rglob("*.py"))
    return storage.digest(package, [(f.stat().st_size, f.stat().st_mtime_ns) for f in files])
