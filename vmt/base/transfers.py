"""Copies between the host and a device that do not make the host wait for the device's queue."""

from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

_WORTH_A_STREAM = 1 << 20  # bytes


def has_streams(device: torch.device) -> bool:
    """Whether it has memory of its own, which streams fill from pinned host memory. CUDA and XPU do."""
    return device.type not in ("cpu", "mps", "meta") and hasattr(torch.get_device_module(device), "Stream")


def pinned_for(device: torch.device, tensor: Tensor) -> Tensor:
    """The first half of `upload`, for a thread that can do it ahead of time."""
    return tensor.contiguous().pin_memory() if has_streams(device) else tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A large tensor travels on a stream of its own, while the device works on what came before."""
    if device.type == "cpu" or not tensor.is_cpu or torch.compiler.is_compiling():
        return tensor.to(device)
    if not has_streams(device):  # MPS would read the tensor later, when it may have been freed
        return tensor.to(device, non_blocking=device.type != "mps")
    pinned = pinned_for(device, tensor)
    if pinned.nbytes < _WORTH_A_STREAM:
        return pinned.to(device, non_blocking=True)
    module = torch.get_device_module(device)
    computing, copying = module.current_stream(device), side_stream(device, "upload")
    with module.stream(copying):
        moved = pinned.to(device, non_blocking=True)
    computing.wait_stream(copying)
    moved.record_stream(computing)  # or its memory could be given out again while it is being read
    return moved


@cache
def side_stream(device: torch.device, purpose: str) -> Any:
    """The same one for each `purpose`."""
    return torch.get_device_module(device).Stream(device)


def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Numbers that every step needs, uploaded once. The result is shared, and must not be changed."""
    return torch.tensor(values, device=device) if torch.compiler.is_compiling() else _kept(values, device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # training may use one that inference made
def _kept(values: tuple[Any, ...], device: torch.device) -> Tensor:
    return upload(torch.tensor(values), device)


class Download:
    """A copy to the host that waits only for the work before it, so that later work can be queued meanwhile."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._arrived = tensor, None
        if has_streams(tensor.device):
            self._tensor = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            self._tensor.copy_(tensor, non_blocking=True)
            self._arrived = torch.get_device_module(tensor.device).current_stream(tensor.device).record_event()

    def result(self) -> Tensor:
        if self._arrived is None:
            return self._tensor.cpu()
        self._arrived.synchronize()
        return self._tensor.clone()  # pinned memory is scarce, and the caller may keep every result
