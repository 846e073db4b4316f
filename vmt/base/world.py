"""The processes that `torchrun` started together. Without it there is one."""

import atexit
import os
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from vmt.base.errors import require


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if size() > 1 else 0


def size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def local_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def join(device_type: str = "cpu") -> None:
    """Tensors on the CPU always go by gloo, so that agreeing on a flag never waits for a GPU."""
    import torch.distributed as dist

    if not dist.is_initialized():
        backend = dist.Backend.default_device_backend_map.get(device_type)
        require(backend and device_type != "mps", f"torch cannot join processes on {device_type}; use --device cpu")
        dist.init_process_group("gloo" if device_type == "cpu" else f"cpu:gloo,{device_type}:{backend}")
        atexit.register(dist.destroy_process_group)


def from_all[T](value: T) -> list[T]:
    """Each process's value, by rank."""
    import torch.distributed as dist

    values: list[Any] = [None] * size()
    dist.all_gather_object(values, value)
    return values


def my_turns[T](items: Iterator[T]) -> Iterator[T]:
    return islice(items, rank(), None, size())


def in_turn[T](results: Iterator[T]) -> Iterator[T]:
    """On the first process, the results of all processes' `my_turns` in the items' order. On others, none."""
    if size() == 1:
        yield from results
        return
    join()
    while any(parts := from_all(list(islice(results, 256)))):
        if rank() == 0:
            yield from (each for each in chain.from_iterable(zip_longest(*parts)) if each is not None)
