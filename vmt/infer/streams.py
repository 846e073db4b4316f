"""Running a model over many inputs: in order, in constant memory, with every core busy."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import NOT_NUMBERS, UnreadableFile, require
from vmt.base.hardware import as_current
from vmt.base.threads import chunks, core_count, ordered_map
from vmt.base.transfers import Download, pinned_for, upload
from vmt.data.inputs.kind import InputKind
from vmt.models.base import Model
from vmt.passes.compiling import compiled, why_not_compilable

Outcome = tuple[str, Tensor | UnreadableFile]
"""An input's name, with its row of the output or the reason that it has none."""

_Names = list[tuple[str, UnreadableFile | None]]
_Stacked = tuple[_Names, Tensor | None]
"""A batch's names and errors, and a row for each input that has no error."""

_SECONDS_BEFORE_COMPILING = 120
_CPU_BATCH, _GPU_BATCH = 8, 128
_MOST_STREAMS = 8  # beyond this, threads queue for the interpreter
_thread_setting = threading.Lock()


def streams_on(device: torch.device) -> int:
    """How many batches run at once."""
    return min(torch.get_num_threads(), _MOST_STREAMS) if device.type == "cpu" else 1


def batch_size_on(device: torch.device) -> int:
    return _CPU_BATCH if device.type == "cpu" else _GPU_BATCH


def map_streams[T, R](function: Callable[[T], R], batches: Iterable[T], device: torch.device) -> Iterator[R]:
    """Apply a model to batches. On a CPU each core takes a batch of its own.

    That is faster than sharing each product between cores: none waits for another, and one decodes
    while another multiplies. A lone batch gets all the cores.
    """
    function = torch.inference_mode()(function)
    cores, rest = torch.get_num_threads(), iter(batches)
    first = list(islice(rest, streams_on(device)))
    if len(first) < 2:
        return map(function, chain(first, rest))

    def take_share() -> None:
        with _thread_setting:
            torch.get_num_threads()  # a thread's first call into torch resets its count
            torch.set_num_threads(cores // len(first))
            # That set this thread's count, but also the one that new threads start from.
            restore = threading.Thread(target=torch.set_num_threads, args=(cores,))
            restore.start()
            restore.join()

    return ordered_map(function, chain(first, rest), len(first), take_share)


def finite(outputs: Tensor) -> Tensor:
    """On the CPU. A file's header can be whole where its numbers are not."""
    outputs = outputs.cpu()
    require(outputs.sum().isfinite(), NOT_NUMBERS)
    return outputs


def map_inputs(
    function: Callable[[Tensor], Tensor], items: Iterable[Any], kind: InputKind, model: Model, quick: bool
) -> Iterator[Outcome]:
    """Decode and batch `items`, such as paths, and apply `function`, which runs `model` and gives a row for each."""
    device = model.device

    def decode(group: list[Any]) -> list[tuple[str, Any]]:
        return [(kind.name_of(item), kind.try_to_read(item, quick)) for item in group]

    def stack(batch: list[tuple[str, Any]]) -> _Stacked:
        samples = [sample for _, sample in batch if not isinstance(sample, UnreadableFile)]
        names = [(name, sample if isinstance(sample, UnreadableFile) else None) for name, sample in batch]
        return names, pinned_for(device, kind.stack(samples)) if samples else None

    def run(stacked: Tensor) -> Tensor:
        return function(kind.normalize(stacked))

    def on_cpu(group: list[Any]) -> _Stacked:
        names, stacked = stack(decode(group))
        return names, None if stacked is None else run(stacked)

    if device.type == "cpu":
        done = map_streams(on_cpu, chunks(items, _CPU_BATCH), device)
    else:
        decoded = chain.from_iterable(ordered_map(decode, chunks(items, 16), core_count()))
        done = _overlapped(run, ordered_map(stack, chunks(decoded, _GPU_BATCH), 1), model)
    for names, outputs in done:
        rows = iter(() if outputs is None else finite(outputs))
        yield from ((name, error or next(rows)) for name, error in names)


def _overlapped(function: Callable[[Tensor], Tensor], batches: Iterable[_Stacked], model: Model) -> Iterator[_Stacked]:
    """Each batch is queued before the results of the one before are awaited, so the device never stands idle.

    The job's length is unknown. So the model is compiled once it has taken so long that the rest should repay it.
    """
    spent, is_compiled, device = 0.0, False, model.device
    waiting: deque[tuple[_Names, Download | None]] = deque()

    @torch.inference_mode()
    def launch(stacked: Tensor) -> Download:
        rows, inputs = len(stacked), upload(stacked, device)
        if is_compiled and rows < _GPU_BATCH:  # another shape would compile again
            inputs = inputs[torch.arange(_GPU_BATCH, device=device) % rows]
        with as_current(device):
            return Download(function(inputs)[:rows])

    def collect() -> _Stacked:
        names, download = waiting.popleft()
        return names, download.result() if download else None

    with ExitStack() as job:
        for names, stacked in batches:
            if spent > _SECONDS_BEFORE_COMPILING and not is_compiled and not why_not_compilable(device):
                log.info("compiling the model, as this job is long")
                job.enter_context(compiled(model))
                is_compiled = True
            started = time.monotonic()
            waiting.append((names, None if stacked is None else launch(stacked)))
            ready = [collect() for _ in range(len(waiting) - 1)]
            spent += time.monotonic() - started
            yield from ready
        yield from (collect() for _ in range(len(waiting)))
