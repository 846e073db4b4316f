"""CUDA graphs for decoding, where launching a step's many small kernels takes longer than running them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from vmt.base.hardware import as_current
from vmt.base.transfers import side_stream

_CALLS_BEFORE_CAPTURE = 8  # a capture costs about as much as three calls


def has_graphs(device: torch.device) -> bool:
    return hasattr(torch.get_device_module(device), "CUDAGraph")


class Replayed:
    """Calls `function` and, once it has been called often enough, replays its kernels instead.

    So `function` must keep its shapes, change its state in place, and never wait for the device. If it does wait,
    the capture fails, and the calls go on. Each replay overwrites the result of the one before.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function, self._calls = function, 0
        self._graph: Any = None

    def __call__(self, given: Tensor) -> Tensor:
        self._calls += 1
        if self._calls == _CALLS_BEFORE_CAPTURE:  # libraries set themselves up for each stream, which a capture forbids
            with _on_side_stream(given.device):
                return self.function(given)
        if self._calls == _CALLS_BEFORE_CAPTURE + 1:
            with _on_side_stream(given.device), suppress(RuntimeError):
                self._capture(given)
        if self._graph is None:
            return self.function(given)
        self._input.copy_(given)
        self._graph.replay()
        return self._output

    def _capture(self, like: Tensor) -> None:
        self._input, graph = like.clone(), torch.get_device_module(like.device).CUDAGraph()
        with torch.inference_mode(False):  # it makes tensors that a later capture, in training, changes
            graph.capture_begin(capture_error_mode="thread_local")  # other threads may be pinning memory
        try:
            self._output = self.function(self._input)
        finally:
            graph.capture_end()
        self._graph = graph


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    module = torch.get_device_module(device)
    usual, side = module.current_stream(device), side_stream(device, "capture")
    side.wait_stream(usual)
    with as_current(device), module.stream(side):
        yield
    usual.wait_stream(side)
