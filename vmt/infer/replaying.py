"""CUDA graphs, for steps whose many small kernels take longer to launch than to run."""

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


class Replayed[R]:
    """Calls `function` and, once it has had inputs of one shape often enough in a row, replays its kernels instead.

    So `function` must change its state in place, and never wait for the device. If it does wait, or draws from the
    host's generator, the calls go on without a graph. Each replay overwrites the result of the one before.
    """

    def __init__(self, function: Callable[..., R]) -> None:
        self.function, self._calls = function, 0
        self._shapes: list[torch.Size] = []
        self._captured: tuple[Any, list[Tensor], R] | None = None

    def __call__(self, *given: Tensor) -> R:
        if (shapes := [each.shape for each in given]) != self._shapes:
            self._shapes, self._calls, self._captured = shapes, 0, None
        self._calls += 1
        if self._calls == _CALLS_BEFORE_CAPTURE:  # libraries set themselves up for each stream, which a capture forbids
            with _on_side_stream(given[0].device):
                return self.function(*given)
        if self._calls == _CALLS_BEFORE_CAPTURE + 1:
            with _on_side_stream(given[0].device), suppress(RuntimeError):
                self._capture([each.clone() for each in given])
        if self._captured is None:
            return self.function(*given)
        graph, inputs, result = self._captured
        for kept, new in zip(inputs, given, strict=True):
            kept.copy_(new)
        graph.replay()
        return result

    def _capture(self, inputs: list[Tensor]) -> None:
        graph, draws = torch.get_device_module(inputs[0].device).CUDAGraph(), torch.get_rng_state()
        with torch.inference_mode(False):  # it makes tensors that a later capture, in training, changes
            graph.capture_begin(capture_error_mode="thread_local")  # other threads may be pinning memory
        try:
            result = self.function(*inputs)
        finally:
            drew = not torch.get_rng_state().equal(draws)
            torch.set_rng_state(draws)
            graph.capture_end()
        self._captured = None if drew else (graph, inputs, result)


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    module = torch.get_device_module(device)
    usual, side = module.current_stream(device), side_stream(device, "capture")
    side.wait_stream(usual)
    with as_current(device), module.stream(side):
        yield
    usual.wait_stream(side)
