"""Concurrent requests share a batch. None waits for others: a free worker takes whatever is there."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from fastapi import Request
from starlette.requests import ClientDisconnect

from vmt.infer.streams import batch_size_on, streams_on

Work = Callable[..., Iterable[Any]]
"""From a list of inputs and some settings, to a result for each input. A result may be an exception."""


@dataclass
class _Job:
    kind: tuple[Work, tuple[Hashable, ...]]
    given: Any
    result: Future[Any] = field(default_factory=Future)


class Batcher:
    """On a CPU each core takes a batch of its own, as in `map_streams`, and a lone request gets all the cores."""

    def __init__(self, device: torch.device, note_batch: Callable[[int], None], alone: bool = False) -> None:
        """With `alone`, one batch runs at a time, for a model that spreads its own work over the cores."""
        self._cores, self._most, self._note_batch = torch.get_num_threads(), batch_size_on(device), note_batch
        self._workers = 1 if alone else streams_on(device)
        self._waiting: list[_Job] = []
        self._busy, self._changed = 0, threading.Condition()
        for _ in range(self._workers):
            threading.Thread(target=self._serve, daemon=True).start()

    async def run(self, request: Request, work: Work, given: Any, *settings: Hashable) -> Any:
        """The result for `given`. If the client leaves before its turn, the work is not done."""
        job = _Job((work, settings), given)
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        result, left = asyncio.wrap_future(job.result), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([result, left], return_when=asyncio.FIRST_COMPLETED)
            with self._changed:
                if not result.done() and any(each is job for each in self._waiting):
                    self._waiting = [each for each in self._waiting if each is not job]
                    raise ClientDisconnect
            return await result
        finally:
            left.cancel()

    def _take(self) -> tuple[list[_Job], int]:
        """The oldest job with others of its kind, leaving a share for idle workers, and the threads to use."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            alike = [job for job in self._waiting if job.kind == self._waiting[0].kind]
            jobs = alike[: min(self._most, -(-len(alike) // (self._workers - self._busy)))]
            self._waiting = [job for job in self._waiting if not any(job is each for each in jobs)]
            self._busy += 1
            return jobs, self._cores // (self._workers if self._waiting else self._busy)

    def _serve(self) -> None:
        torch.get_num_threads()  # a thread's first call into torch resets its count
        while True:
            jobs, threads = self._take()
            torch.set_num_threads(threads)
            self._note_batch(len(jobs))
            results = _results(jobs)
            with self._changed:
                self._busy -= 1
            for job, result in zip(jobs, results, strict=True):
                if job.result.set_running_or_notify_cancel():
                    job.result.set_exception(result) if isinstance(result, Exception) else job.result.set_result(result)
            del jobs, results, job, result  # an idle worker must hold no uploads


@torch.inference_mode()
def _results(jobs: list[_Job]) -> list[Any]:
    """If a batch fails as a whole, each of its jobs runs alone, so that one bad request fails no other."""
    work, settings = jobs[0].kind
    try:
        return list(work([job.given for job in jobs], *settings))
    except Exception as error:
        return [error] if len(jobs) == 1 else [result for job in jobs for result in _results([job])]
