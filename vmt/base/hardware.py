"""The one place that chooses a device and a precision."""

import ctypes
import os
import platform
from functools import cache

import torch

from vmt.base import world
from vmt.base.errors import VmtError, choose, require

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device if it exists; for `auto`, CUDA, then Apple's MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        name = next(kind for kind, count in counts.items() if count)
    if name == "cuda" and world.size() > 1:
        name = f"cuda:{world.local_rank()}"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise VmtError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N, mps") from None
    require((device.index or 0) < counts.get(device.type, 0), f"this machine has no device {str(name)!r}")
    if device.type == "cuda" and world.size() > 1:
        torch.cuda.set_device(device)
    return device


def pick_precision(device: torch.device, allow_fp16: bool = True) -> torch.dtype:
    """The fastest type for matrix products that `device` has in hardware. `VMT_PRECISION` overrides it."""
    forced = os.environ.get("VMT_PRECISION")
    dtype = choose("VMT_PRECISION", forced, PRECISIONS) if forced else _native_precision(device)
    return torch.float32 if dtype == torch.float16 and not allow_fp16 else dtype


def _native_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and cpu_has("avx512_bf16"):
        return torch.bfloat16
    return torch.float32  # emulated bf16 is seven times slower than this


def cpu_has(feature: str) -> bool:
    """Whether an AVX-512 extension is there and torch is allowed to use it (see `ATEN_CPU_CAPABILITY`)."""
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return allowed and bool(torch.cpu.get_capabilities().get(feature))


def cpu_has_int8() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and the device's. `torch.manual_seed` is too slow to call at each step."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. It would return each large tensor, and fault the next in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, value in ((trim_threshold, 1 << 30), (mmap_threshold, 1 << 28)):
            ctypes.CDLL(None).mallopt(option, value)
