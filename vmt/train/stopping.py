"""Ctrl-C and SIGTERM, put off until a run can save."""

import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self


class Stopped(SystemExit):
    """With the shell's status for the signal."""


class StopRequests:
    """Collects SIGINT and SIGTERM, where the process would die of them. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._waiting = False

    def __enter__(self) -> Self:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._before = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @property
    def status(self) -> int:
        """Another process of the job may be the one that got the signal."""
        return 128 + [*self.received, signal.SIGTERM][0]

    def interrupting[T](self, items: Iterable[T]) -> Iterator[T]:
        """A signal that comes while the next item is awaited raises `Stopped`, as that wait may be long."""
        try:
            self._waiting = True
            for item in items:
                self._waiting = False
                yield item
                self._waiting = True
        finally:
            self._waiting = False

    def _note(self, number: int, frame: Any) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received.append(number)
        if self._waiting:
            raise Stopped(self.status)
