"""Running a model over many inputs: in order, in constant memory, with every core busy."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from vmt.base.errors import NOT_NUMBERS, UnreadableFile, require
from vmt.base.threads import chunks, core_count, ordered_map
from vmt.data.inputs.kind import InputKind

T = TypeVar("T")
R = TypeVar("R")
Outcome = tuple[str, Tensor | UnreadableFile]
"""An input's name, with its row of the output or the reason that it has none."""

_CPU_BATCH, _GPU_BATCH = 8, 128
_MOST_STREAMS = 8  # beyond this, threads queue for the interpreter
_thread_setting = threading.Lock()


def map_streams(function: Callable[[T], R], batches: Iterable[T], device: torch.device) -> Iterator[R]:
    """Apply a model to batches. On a CPU each core takes a batch of its own.

    That is faster than sharing each product between cores: none waits for another, and one decodes
    while another multiplies. A lone batch gets all the cores.
    """
    function = torch.inference_mode()(function)
    cores, rest = torch.get_num_threads(), iter(batches)
    streams = min(cores, _MOST_STREAMS) if device.type == "cpu" else 1
    first = list(islice(rest, streams))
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
    function: Callable[[Tensor], Tensor], items: Iterable[Any], kind: InputKind, device: torch.device, quick: bool
) -> Iterator[Outcome]:
    """Decode and batch `items`, such as paths, and apply `function`, which gives a row for each."""

    def decode(group: list[Any]) -> list[tuple[str, Any]]:
        return [(kind.name_of(item), kind.try_to_read(item, quick)) for item in group]

    def apply(batch: list[tuple[str, Any]]) -> list[Outcome]:
        samples = [sample for _, sample in batch if not isinstance(sample, UnreadableFile)]
        rows = iter(finite(function(kind.normalize(kind.stack(samples).to(device)))) if samples else ())
        return [(name, sample if isinstance(sample, UnreadableFile) else next(rows)) for name, sample in batch]

    if device.type == "cpu":
        done = map_streams(lambda group: apply(decode(group)), chunks(items, _CPU_BATCH), device)
    else:
        groups = ordered_map(decode, chunks(items, 16), core_count())
        done = map_streams(apply, chunks(chain.from_iterable(groups), _GPU_BATCH), device)
    return chain.from_iterable(done)
