"""What commands and recipes share: messages and progress on stderr, and exits without tracebacks."""

import atexit
import gc
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from vmt.base import world
from vmt.base.errors import VmtError, require

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

FAULT = {"fault": True}
log = logging.getLogger("vmt")
_NO_MEMORY = "(?i)out of memory|(can't|cannot|failed to) allocate memory|bad_alloc|worker .* killed by signal: Killed"


def printable(text: object) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


@cache
def stderr() -> "Console":
    from rich.console import Console

    return Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True)


def progress_bar(unit: str) -> "Progress":
    """A bar with a rate and the time left. It is drawn on terminals only, and removed when done."""
    from rich import progress
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(f"{task.speed * task.fields.get('each', 1):,.0f} {unit}/s" if task.speed else "")

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        Rate(),
        progress.TimeRemainingColumn(),
        console=stderr(),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty() or world.rank() > 0,
    )


def track[T](items: Iterable[T], doing: str, unit: str, total: int | None = None) -> Iterator[T]:
    with progress_bar(unit) as bar:
        yield from bar.track(items, total, description=doing)


@contextmanager
def faults() -> Iterator[list[str]]:
    """Collect the warnings that are logged with `extra=FAULT`, which say that a part of the data is lost."""
    found: list[str] = []

    def is_no_fault(record: logging.LogRecord) -> bool:
        if fault := hasattr(record, "fault"):
            found.append(record.getMessage())
        return not fault

    log.addFilter(is_no_fault)
    try:
        yield found
    finally:
        log.removeFilter(is_no_fault)


@contextmanager
def quiet() -> Iterator[None]:
    """Log nothing from this thread, while a reading is only tried."""
    thread = threading.get_ident()

    def from_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(from_others)
    try:
        yield
    finally:
        log.removeFilter(from_others)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        stderr().print(prefix + printable(record.getMessage()))


@contextmanager
def progress_shown() -> Iterator[None]:
    """Log a long job's progress to stderr as a command would, unless the calling program has set up logging."""
    handler, level = _StderrHandler(), log.level
    if not log.hasHandlers():
        log.addHandler(handler)
        log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def run_program(main: Callable[[], int | None]) -> NoReturn:
    """Run `main` and exit: 0 done, 1 some inputs failed (`main` returns it), 2 the call is wrong."""
    # Importing torch makes many objects that stay. Searching them for cycles takes a quarter of a short command.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    log.handlers, log.propagate = [_StderrHandler()], False
    log.setLevel(logging.ERROR if world.rank() else logging.INFO)
    try:
        import_plugins()
        status = main() or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except Exception as error:
        if os.environ.get("VMT_DEBUG"):
            raise
        log.error(_explain(error))
        status = 2
    sys.exit(status)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # its bindings would report each object that is left as a leak
        gc.freeze()


def import_plugins() -> None:
    """The user's own kernels, position schemes and families, which `VMT_PLUGINS` names."""
    for file in map(Path, filter(None, os.environ.get("VMT_PLUGINS", "").split(os.pathsep))):
        require(
            file.is_file() and file.suffix == ".py", f"VMT_PLUGINS names {file}, and there is no such Python file here"
        )
        sys.path.insert(0, str(file.absolute().parent))
        import_module(file.stem)


def _explain(error: Exception) -> str:
    if isinstance(error, VmtError):
        return str(error)
    if isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)):
        return "out of memory; use a smaller model, picture size or batch (in training, --accumulate)"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if world.size() > 1 and re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
        return "another process of this job has ended; the same command resumes from the last save"
    return f"{type(error).__name__}: {' '.join(str(error).split())} (VMT_DEBUG=1 shows where)"
