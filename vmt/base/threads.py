"""Working through many items on threads, in order and in constant memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice


def chunks[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


def ordered_map[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int, start: Callable[[], None] | None = None
) -> Iterator[R]:
    """`map` on threads, reading only a little ahead of its consumer."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=start)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Each item is fetched on a thread while its consumer works on the one before.

    The thread is a daemon, unlike a pool's, so that an item that never comes cannot hold up the exit.
    """

    def fetch(into: Future[list[T]]) -> None:
        try:
            into.set_result(list(islice(items, 1)))
        except BaseException as error:
            into.set_exception(error)

    def start() -> Future[list[T]]:
        threading.Thread(target=fetch, args=(future := Future[list[T]](),), daemon=True).start()
        return future

    coming = start()
    try:
        while fetched := coming.result():
            coming = start()
            yield fetched[0]
    finally:
        wait([coming], timeout=5)


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
