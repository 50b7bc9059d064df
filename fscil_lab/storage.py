"""Atomic, versioned JSON and safetensors files. Nothing here runs code when it loads."""

import hashlib
import json
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from fscil_lab.errors import FscilError
from fscil_lab.migrations import MIGRATIONS
from fscil_lab.paths import cache_folder

if TYPE_CHECKING:
    from torch import Tensor

KINDS = ["encoder", "network", "checkpoint", "run", "split", "result", "predictions", "recording"]
KINDS += ["classifier", "sweep", "cka", "figures", "cache"]
VERSIONS = {kind: 1 + len(MIGRATIONS.get(kind, ())) for kind in KINDS}
"""The version that each kind of file is written in. Only a migration raises one."""

_MACHINE = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    path = path.resolve()  # through a link, to the file that it stands for
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    partial = path.with_name(f".{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """The partial files of this machine's processes that were killed as they wrote."""
    for partial in folder.glob(f".{_MACHINE}-*.partial"):
        if not psutil.pid_exists(int(partial.name.split("-")[1])):
            partial.unlink(missing_ok=True)


def _replace(partial: Path, path: Path) -> None:
    """On Windows, a virus scanner or OneDrive holds a fresh file for a moment."""
    for pause in (0.05, 0.2, 0.5, 1, 3):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause)
    partial.replace(path)


@contextmanager
def locked(path: Path, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Keep other processes and threads from changing `path`. A killed holder lets go.

    A `shared` lock lies beside the file, where other users see it too; else it is in the cache.
    """
    from filelock import FileLock, Timeout

    path = path.resolve()
    lock = (
        path.with_name(f".{path.name}.lock") if shared else cache_folder("locks", digest(str(path)))
    )
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise FscilError(f"Something else is writing to {path} right now.") from None
    with held:
        yield


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def digest(*parts: Any) -> str:
    """A short name for some JSON-able values or bytes."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(
            part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        )
    return hasher.hexdigest()[:16]


def stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"fscil_lab.{kind}", "version": VERSIONS[kind], **content}


def unstamped(path: Path, kind: str, stored: Any) -> dict[str, Any]:
    """The content of a stored record of any earlier version, as today's would hold it."""
    if not isinstance(stored, dict) or stored.get("format") != f"fscil_lab.{kind}":
        raise FscilError(f"{path} is not a fscil_lab {kind} file.")
    if stored["version"] > VERSIONS[kind]:
        raise FscilError(
            f"{path} has {kind} format {stored['version']}, and this release reads up to "
            f"{VERSIONS[kind]}. Upgrade fscil_lab to open it."
        )
    content = {key: value for key, value in stored.items() if key not in ("format", "version")}
    for migrate in MIGRATIONS.get(kind, [])[stored["version"] - 1 :]:
        content = migrate(content)
    return content


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn any failure to parse `path` into an error that names it."""
    from safetensors import SafetensorError

    if not path.is_file():
        raise FscilError(f"The {kind} file {path} is missing.")
    try:
        yield
    except FscilError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise FscilError(f"The {kind} file {path} is damaged or cut short ({error}).") from None


def write_json(path: Path, kind: str, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(stamped(kind, content), indent=indent, allow_nan=False).encode())


def read_json(path: Path, kind: str) -> dict[str, Any]:
    with reading(path, kind):
        return unstamped(path, kind, json.loads(path.read_bytes()))


def checksum(tensors: Mapping[str, "Tensor"]) -> str:
    """Changes if any name or any bit of any tensor does."""
    import torch

    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(
            tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
        )
    return hasher.hexdigest()[:16]


def tensor_metadata(
    kind: str, tensors: Mapping[str, "Tensor"], about: Mapping[str, Any]
) -> dict[str, str]:
    """A JSON record `about` some tensors, and a checksum of both."""
    record = json.dumps(stamped(kind, about))
    return {"fscil_lab": record, "checksum": digest(record, checksum(tensors))}


def write_safetensors(
    path: Path, tensors: Mapping[str, "Tensor"], metadata: dict[str, str]
) -> None:
    from safetensors.torch import save
    from torch import contiguous_format

    # Copies, as safetensors refuses tensors that share memory, such as tied weights.
    copies = {
        k: t.detach().cpu().clone(memory_format=contiguous_format) for k, t in tensors.items()
    }
    write_bytes(path, save(copies, metadata))


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, "Tensor"], about: Mapping[str, Any] | None = None
) -> None:
    write_safetensors(path, tensors, tensor_metadata(kind, tensors, about or {}))


def read_safetensors(path: Path, kind: str) -> tuple[dict[str, "Tensor"], dict[str, str]]:
    """Tensors and raw metadata of any safetensors file."""
    from safetensors import safe_open

    with reading(path, kind), safe_open(path, "pt") as file:
        # Cloned, as a mapped file could not be replaced on Windows.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return tensors, file.metadata() or {}


def verified(
    path: Path, kind: str, tensors: Mapping[str, "Tensor"], metadata: Mapping[str, str]
) -> dict[str, Any]:
    """The record that `write_tensors` stored, if it and the tensors are still as written."""
    with reading(path, kind):
        about = unstamped(path, kind, json.loads(metadata.get("fscil_lab", "null")))
        if metadata["checksum"] != digest(metadata["fscil_lab"], checksum(tensors)):
            raise ValueError("its checksum does not match")
        return about


def read_tensors(path: Path, kind: str) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    tensors, metadata = read_safetensors(path, kind)
    return tensors, verified(path, kind, tensors, metadata)
