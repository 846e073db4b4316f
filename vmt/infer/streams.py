"""Running a model over many inputs: in order, in constant memory, with every core busy."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

import torch
from PIL import Image
from torch import Tensor

from vmt.base.errors import NOT_NUMBERS, UnreadableFile, require
from vmt.base.threads import chunks, core_count, ordered_map
from vmt.data.io.images import Picture, name_of
from vmt.data.processor import Processor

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


def map_pictures(
    function: Callable[[Tensor], Tensor],
    pictures: Iterable[Picture],
    processor: Processor,
    device: torch.device,
    quick: bool,
) -> Iterator[Outcome]:
    """Apply `function`, which takes pixels and gives a row for each, to files or PIL images."""
    Decoded = tuple[str, Image.Image | UnreadableFile]

    def decode(picture: Picture) -> Decoded:
        return name_of(picture), processor.try_to_read(picture, quick)

    def apply(batch: list[Decoded]) -> list[Outcome]:
        images = [image for _, image in batch if isinstance(image, Image.Image)]
        rows = iter(finite(function(processor.normalize(processor.stack(images).to(device)))) if images else ())
        return [(name, image if isinstance(image, UnreadableFile) else next(rows)) for name, image in batch]

    if device.type == "cpu":
        done = map_streams(lambda batch: apply(list(map(decode, batch))), chunks(pictures, _CPU_BATCH), device)
    else:
        groups = ordered_map(lambda batch: list(map(decode, batch)), chunks(pictures, 16), core_count())
        done = map_streams(apply, chunks(chain.from_iterable(groups), _GPU_BATCH), device)
    return chain.from_iterable(done)
