"""Which device computes, and in what precision."""

import os
import platform

import torch

from fscil_lab.errors import FscilError, check_choice


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the best one present: CUDA, Apple's MPS, the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name is None:
        return torch.device(next(kind for kind in present if present[kind]))
    kind, _, index = str(name).partition(":")
    check_choice("device", kind, present)
    count = torch.cuda.device_count() if kind == "cuda" else int(present[kind])
    if (index or "0") not in map(str, range(count)):
        found = ", ".join(kind for kind in present if present[kind])
        raise FscilError(f"This machine has no device {str(name)!r}. It has: {found}.")
    return torch.device(name)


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
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def cores() -> int:
    """The cores that this process may use, which on a cluster is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
