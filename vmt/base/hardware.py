"""The one place that chooses a device and a precision."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from vmt.base import world
from vmt.base.console import log
from vmt.base.errors import VmtError, choose, require

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, of any type that torch has registered. `auto` is the accelerator if it works, else the CPU.

    An accelerator comes with its index, as each thread has a current device of its own.
    """
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
        module = torch.get_device_module(device)
    except RuntimeError:
        raise VmtError(
            f"unknown device {name!r}; give auto, cpu, or a device of torch's such as cuda:1 or mps"
        ) from None
    if device.index is None and device.type != "cpu" and world.size() > 1:
        device = torch.device(device.type, world.local_rank())
    require((device.index or 0) < module.device_count(), f"this machine has no device '{device}'")
    return torch.device("cpu") if device.type == "cpu" else _working(device)


def _working(device: torch.device) -> torch.device:
    """A card is counted even if its driver, or the card itself, is too old for this build of torch."""
    try:
        device = torch.zeros(1, device=device).add_(1).device
    except (RuntimeError, AssertionError) as error:
        raise VmtError(f"the device {device} cannot be used: {str(error).strip().splitlines()[0]}") from None
    if world.size() > 1:
        make_current(device)
    return device


def _best_device() -> torch.device:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or not torch.get_device_module(accelerator).device_count():
        return torch.device("cpu")
    try:
        return pick_device(accelerator.type)
    except VmtError as error:
        if world.size() > 1:  # the other processes may have theirs
            raise
        _warn_once(f"running on the CPU, as {error}")
        return torch.device("cpu")


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def make_current(device: torch.device) -> None:
    """For a job that has the process to itself. Triton, graphs and collectives use the current device."""
    if device.type != "cpu" and hasattr(module := torch.get_device_module(device), "set_device"):
        module.set_device(device)


def as_current(device: torch.device) -> AbstractContextManager[object]:
    """The same for a while, where the caller may be using another device."""
    module = torch.get_device_module(device)
    return module.device(device.index) if module.device_count() > 1 else nullcontext()


def memory_of(device: torch.device) -> int | None:
    """In bytes, if the accelerator says."""
    describe = getattr(torch.get_device_module(device), "get_device_properties", None)
    return getattr(describe(device), "total_memory", None) if describe else None


def pick_precision(device: torch.device, allow_fp16: bool = True) -> torch.dtype:
    """The fastest type for matrix products that `device` has in hardware. `VMT_PRECISION` overrides it."""
    forced = os.environ.get("VMT_PRECISION")
    dtype = choose("VMT_PRECISION", forced, PRECISIONS) if forced else _native_precision(device)
    return torch.float32 if dtype == torch.float16 and not allow_fp16 else dtype


def _native_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu":  # emulated bf16 is seven times slower than fp32
        return torch.bfloat16 if cpu_has("avx512_bf16") else torch.float32
    if device.type == "xpu":
        return torch.bfloat16 if torch.xpu.is_bf16_supported(including_emulation=False) else torch.float16
    module: Any = getattr(torch, device.type, None)  # autocast asks the same of other back ends
    supported = module.get_amp_supported_dtype() if hasattr(module, "get_amp_supported_dtype") else ()
    return next((each for each in (torch.bfloat16, torch.float16) if each in supported), torch.float32)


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
        with as_current(device):
            torch.get_device_module(device).manual_seed(seed)


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. It would return each large tensor, and fault the next in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, value in ((trim_threshold, 1 << 30), (mmap_threshold, 1 << 28)):
            ctypes.CDLL(None).mallopt(option, value)
