"""Worker processes that load batches, in little shared memory."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from vmt.base import world
from vmt.base.errors import VmtError
from vmt.base.hardware import reuse_freed_memory
from vmt.base.threads import one_ahead
from vmt.data.io import remote

if TYPE_CHECKING:
    from vmt.data.batches import Batch, Draw, Source

_SHARED_MEMORY = "/dev/shm"
# Not Python's default: each of its workers imports torch anew, is sent the whole source, and runs the user's script.
_START = "fork" if sys.platform == "linux" else None
_WORTH_SHARING = 1 << 18  # bytes


def load_batches(
    source: "Source", draws: Iterable["Draw"], workers: int, pin: bool
) -> Iterator[tuple["Batch", list[str]]]:
    """What `source.load` gives for each draw. With `pin`, a thread puts each batch in pinned memory ahead of time."""
    abandoned, abandon = multiprocessing.Pipe(duplex=False)
    loader = DataLoader(
        _Parts(source),
        batch_size=None,
        sampler=_in_parts(draws, source.part_rows if workers else None),
        num_workers=workers,
        multiprocessing_context=_START if workers else None,
        collate_fn=_unchanged,
        worker_init_fn=partial(_start_worker, remote.versions, abandoned, abandon),
        generator=torch.Generator(),  # or starting would draw from the global one
    )
    parts = iter(loader)  # held here, as its end would wait for each worker
    batches = _joined(parts, source.padding, pin)
    try:
        yield from one_ahead(batches) if pin and workers else batches
    finally:
        abandon.send_bytes(b"")


def _in_parts(draws: Iterable["Draw"], rows: int | None) -> Iterator[tuple["Draw", bool]]:
    """Each part, and whether it is the last of its batch."""
    for draw in draws:
        count = max(len(draw.indices), 1)
        step = rows or count
        for start in range(0, count, step):
            yield replace(draw, indices=draw.indices[start : start + step]), start + step >= count


class _Parts(Dataset[Any]):
    def __init__(self, source: "Source") -> None:
        self.source = source

    def __getitem__(self, part: tuple["Draw", bool]) -> tuple[dict[str, Any], list[str], bool] | VmtError:
        draw, last = part
        try:
            batch, failures = self.source.load(draw) if len(draw.indices) else ({}, [])
        except VmtError as error:
            return error  # raised in a worker, its message would gain a traceback
        return {name: _to_send(tensor) for name, tensor in batch.items()}, failures, last


def _to_send(tensor: Tensor) -> Any:
    """A tensor leaves a worker through shared memory, and an array through a pipe. Docker shares only 64 MB."""
    worker = get_worker_info()
    if worker is None or tensor.dtype == torch.bfloat16:
        return tensor
    in_flight = 4 * worker.num_workers * world.local_size() * tensor.nbytes
    fits = not os.path.isdir(_SHARED_MEMORY) or shutil.disk_usage(_SHARED_MEMORY).free > in_flight
    return tensor if tensor.nbytes >= _WORTH_SHARING and fits else tensor.numpy()


def _joined(parts: Iterator[Any], padding: Mapping[str, int], pin: bool) -> Iterator[tuple["Batch", list[str]]]:
    columns: dict[str, list[Tensor]] = {}
    failures: list[str] = []
    for part in parts:
        if isinstance(part, VmtError):
            raise part
        batch, failed, last = part
        failures += failed
        for name, rows in batch.items():
            columns.setdefault(name, []).append(torch.as_tensor(rows))
        if last:
            yield {name: _concatenated(each, padding.get(name), pin) for name, each in columns.items()}, failures
            columns, failures = {}, []


def _concatenated(parts: list[Tensor], padding: int | None, pin: bool) -> Tensor:
    if len(parts) == 1:
        return parts[0].pin_memory() if pin else parts[0]
    if padding is not None:
        longest = max(each.shape[-1] for each in parts)
        parts = [F.pad(each, (0, longest - each.shape[-1]), value=padding) for each in parts]
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    return torch.cat(parts, out=torch.empty(shape, dtype=parts[0].dtype, pin_memory=pin))


def _unchanged(loaded: Any) -> Any:
    return loaded


def _start_worker(versions: dict[str, remote.Version], abandoned: Connection, abandon: Connection, worker: int) -> None:
    remote.versions.update(versions)  # one that is spawned inherits nothing
    reuse_freed_memory()
    # Ctrl-C and schedulers signal the whole group, and the parent needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(60))
    # Once the parent wants no more, or is killed, a worker ends even if it is waiting for a server.
    abandon.close()
    threading.Thread(target=lambda: (abandoned.poll(None), os._exit(0)), daemon=True).start()
