"""Which device computes, and in what precision."""

import os
import platform
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from fscil_lab.errors import FscilError, check_choice

_DEFAULT: ContextVar[str | None] = ContextVar("device", default=None)
GENERATOR = threading.RLock()  # all threads share torch's, and a panel trains in one of its own


@contextmanager
def default_device(name: str | None) -> Iterator[None]:
    """Within the block, whatever names no device gets this one."""
    token = _DEFAULT.set(name and str(pick_device(name)))
    try:
        yield
    finally:
        _DEFAULT.reset(token)


def _too_old(index: int) -> str | None:
    """An old card is reported as available, and then fails at its first kernel."""
    major, minor = torch.cuda.get_device_capability(index)
    built = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    kernels = [(found[1], (int(found[2]), int(found[3]))) for found in built if found]
    usable = (
        version <= (major, minor) and (kind == "compute" or version[0] == major)
        for kind, version in kernels
    )
    if not kernels or any(usable):  # ROCm names its kernels otherwise
        return None
    return (
        f"This build of PyTorch has no kernels for {torch.cuda.get_device_name(index)} "
        f"(sm_{major}{minor}); pytorch.org has builds for other CUDA versions."
    )


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the best one that works: CUDA, Apple's MPS, the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if (name := name or _DEFAULT.get()) is None:
        if present["cuda"] and (why := _too_old(0)):
            warnings.warn(f"{why} The CPU is used.", stacklevel=1)
            present["cuda"] = False
        return torch.device(next(kind for kind in present if present[kind]))
    kind, _, index = str(name).partition(":")
    check_choice("device", kind, present)
    count = torch.cuda.device_count() if kind == "cuda" else int(present[kind])
    if (index or "0") not in map(str, range(count)):
        found = ", ".join(kind for kind in present if present[kind])
        raise FscilError(f"This machine has no device {str(name)!r}. It has: {found}.")
    if kind == "cuda" and (why := _too_old(int(index or 0))):
        raise FscilError(why)
    return torch.device(name)


@contextmanager
def borrowed_generator() -> Iterator[None]:
    """For making a network: no other thread of ours moves the generator, and it is put back."""
    with GENERATOR, torch.random.fork_rng(devices=[]):
        yield


def seed_device(device: torch.device, seed: int) -> None:
    """The CPU's generator and the device's own, which dropout draws from; no other device's."""
    with GENERATOR:
        torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def setting(backend: Any, flag: str, value: Any) -> Iterator[None]:
    """Change one of torch's flags for a block. `cudnn.flags` fails once a user has set any."""
    before = getattr(backend, flag)
    setattr(backend, flag, value)
    try:
        yield
    finally:
        setattr(backend, flag, before)


def training_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated bfloat16 is ten times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    return torch.float32


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple MPS"
    threads = torch.get_num_threads()
    return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"


def cores() -> int:
    """The cores that this process may use, which on a cluster is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
