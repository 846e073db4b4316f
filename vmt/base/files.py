"""Reading and writing files so that a kill or a full disk loses nothing."""

import csv
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from vmt.base.errors import VmtError

T = TypeVar("T")
PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


def cache_folder(topic: str) -> Path:
    """Where vmt keeps what it can work out again. `VMT_CACHE` moves it."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("VMT_CACHE") or user_cache_dir("vmt")) / topic


def state_of(*paths: Path) -> str:
    """Changes whenever these files do. It reads none of them."""
    facts = [(str(path), (about := path.stat()).st_size, about.st_mtime_ns, about.st_ctime_ns) for path in paths]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def remembered(topic: str, state: str, compute: Callable[[], T]) -> T:
    """What `compute` gives for files in this state, from the cache if it is there. JSON must be able to hold it."""
    note = cache_folder(topic) / f"{state}.json"
    with suppress(OSError, VmtError):
        return read_json(note)
    found = compute()
    with suppress(OSError):  # with a read-only cache, it is only slower
        write_json(note, found)
    return found


def partial_name(path: Path) -> Path:
    """A hidden, unused name beside `path`, from which a rename to `path` is atomic."""
    return path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}{PARTIAL}{path.suffix}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # users know the file by its real name
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that the results could not be written in. It need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise VmtError(f"cannot write in {folder}: {error.strerror}") from None


def remove_partial_files(folder: Path) -> None:
    """What killed writers left in and just below a folder. The caller holds its lock."""
    for pattern in (f".*{PARTIAL}*", f"*/.*{PARTIAL}*"):
        for leftover in folder.glob(pattern):
            leftover.unlink()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise VmtError(f"{path} is not valid JSON: {error}") from None


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table for a spreadsheet, in which users' text cannot run as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(inert, row) for row in rows)
