"""Each side of a comparison in a process of its own. All compile at once, and are then timed in turn."""

import gc
import multiprocessing
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

import torch

from benchmarks.timing import seconds


@dataclass(frozen=True)
class Entry:
    """A line of the report. Those with one `title` are compared, with the first as the base."""

    title: str
    name: str
    amount: int
    job: Callable[[], object] | None
    """It is timed whole, unless it returns its own seconds as a float."""
    unit: str = "pictures"
    once: Callable[[], object] | None = None
    """One step of `job`. It compiles, and is what a profile shows."""
    note: str = ""


class Failed(Exception):
    pass


class Side:
    def __init__(self, make: Callable[..., list[Entry]], *arguments: object) -> None:
        self.name = " ".join([make.__name__, *(each for each in arguments if isinstance(each, str))])
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments))
        self._process.start()
        theirs.close()

    def answer(self, patience: float) -> object:
        """First its entries and the seconds that they took to prepare, and then the answer to each `ask`."""
        try:
            if not self._pipe.poll(max(patience, 0)):
                self.close()
                raise Failed(f"{self.name}: no answer in time")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise Failed(f"{self.name}: the process has ended") from None
        if isinstance(answer, Failed):
            raise Failed(f"{self.name}: {answer}")
        return answer

    def ask(self, what: str, number: int = 0) -> "Side":
        with suppress(OSError):
            self._pipe.send((what, number))
        return self

    def close(self) -> None:
        self._process.kill()


def _serve(pipe: Connection, make: Callable[..., list[Entry]], arguments: tuple[object, ...]) -> None:
    from torch._functorch import config

    config.force_non_lazy_backward_lowering = True  # or it would hold a step's activations while it compiles
    multiprocessing.set_start_method(None, force=True)  # loaders start their workers as they do for a user
    entries: list[Entry] = []

    def prepare() -> object:
        started = time.monotonic()
        entries.extend(make(*arguments))
        for each in entries:
            with suppress(torch.OutOfMemoryError):  # the other sides are using the device too
                each.once and seconds(each.once)
        _free()
        return [replace(each, job=None, once=bool(each.once)) for each in entries], time.monotonic() - started

    actions = {
        "prepare": lambda _: prepare(),
        "warm up": lambda number: entries[number].once and seconds(lambda: [entries[number].once() for _ in range(12)]),
        "time": lambda number: _timed(entries[number].job),
        "free": lambda _: _free(),
        "start profiler": lambda _: _profile(lambda: None),
        "profile": lambda number: _profile(entries[number].once),
    }
    what, number = "prepare", 0
    while True:
        try:
            pipe.send(actions[what](number))
        except Exception:
            pipe.send(Failed(traceback.format_exc(-12)))
        what, number = pipe.recv()


def _timed(job: Callable[[], object]) -> float:
    given = []
    took = seconds(lambda: given.append(job()))
    return given[0] if isinstance(given[0], float) else took


def _free() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _profile(once: Callable[[], object]) -> str:
    """The kernels that take longest."""
    once()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(once)
    kernels = sorted(profile.key_averages(), key=lambda each: -each.self_device_time_total)
    lines = [f"{each.self_device_time_total / 1e3:8.2f} ms {each.count:5} x {each.key[:110]}" for each in kernels]
    busy, count = sum(each.self_device_time_total for each in kernels) / 1e3, sum(each.count for each in kernels)
    return "\n".join([f"{busy:8.2f} ms {count:5} in all", *lines[:_KERNELS_SHOWN]])


_KERNELS_SHOWN = 30
