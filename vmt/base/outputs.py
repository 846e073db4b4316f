"""Writing files. vmt replaces or deletes only what it can tell that it wrote, and only with a whole result.

Every writer goes through `replacing`, and passes the test that recognises its own earlier output.
"""

import csv
import filecmp
import io
import json
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from vmt.base.console import log
from vmt.base.errors import VmtError, require

Ours = Callable[[Path], object]
"""Whether an existing file is one that vmt wrote. An exception means that it is not."""

_PARTIAL = re.compile(r"\..*\.[0-9a-f]{8}\.partial(\.\w+)?", re.DOTALL)


def never(path: Path) -> bool:
    return False


def claimed(path: Path) -> bool:
    """For the fixed names in a folder that is vmt's: its cache, or a run or index that it has recognised."""
    return True


def has_keys(*keys: str) -> Ours:
    """Recognises a JSON object by its keys."""
    return lambda path: json.loads(path.read_bytes()).keys() >= set(keys)


def is_replaceable(path: Path, ours: Ours) -> bool:
    if not os.path.lexists(path):
        return True
    with suppress(Exception):  # a foreign file can break a parser in any way
        return path.is_file() and bool(ours(path))
    return False


def check_replaceable(path: Path, ours: Ours) -> None:
    """Refuse, before any work, a file that the result could not be written to."""
    check_writable(path.parent)
    require(is_replaceable(path, ours), _foreign(path))


def _foreign(path: Path) -> str:
    return f"{path} exists and vmt did not write it, so it is not overwritten; move it, or choose another place"


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that the results could not be written in. It need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise VmtError(f"cannot write in {folder}: {error.strerror}") from None


def free_name(path: Path, ours: Ours = never) -> Path:
    """`path` if it may be written, else the first of NAME-2, NAME-3 and so on that may."""
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if is_replaceable(name, ours))


def report_name(path: Path, ours: Ours) -> Path:
    """For a by-product of a long job, which should neither fail the job nor take a user's file."""
    name = free_name(path, ours)
    if name != path:
        log.warning(f"{path} is not as vmt wrote it, so it stays; writing {name.name} beside it")
    return name


def partial_name(path: Path) -> Path:
    """A hidden, unused name beside `path`, from which a rename to `path` is atomic."""
    return path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")


@contextmanager
def replacing(path: Path, ours: Ours = never) -> Iterator[Path]:
    """Yield a path to write to. Once that file is whole and on disk it becomes `path`, unless a foreign one is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        same = is_replaceable(path, ours) or is_replaceable(path, lambda old: filecmp.cmp(old, partial, shallow=False))
        require(same, _foreign(path))
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # users know the file by its real name
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """What killed writers left in and just below a folder. The caller holds its lock."""
    for leftover in (*folder.glob(".*.partial*"), *folder.glob("*/.*.partial*")):
        if _PARTIAL.fullmatch(leftover.name) and leftover.is_file():
            leftover.unlink()


def folder_lock(folder: Path) -> Any:
    """A `FileLock` on the folder. Taking one empties its file, so that file must hold nothing."""
    from filelock import FileLock

    check_replaceable(folder / ".lock", lambda path: path.stat().st_size == 0)
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")


def write_json(path: Path, content: object, ours: Ours = never) -> None:
    with replacing(path, ours) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def write_report(path: Path, content: bytes, ours: Ours = never) -> None:
    """Under `report_name`. An earlier report has this very content, or the checksum that was noted for it.

    `ours` decides only where none was noted, as for the reports of release 0.3.0.
    """
    record = path.with_name(".vmt-reports.json")
    noted: dict[str, int] = {}
    with suppress(OSError, ValueError, TypeError):
        noted.update(json.loads(record.read_bytes()))

    def known(old: Path) -> object:
        if old.stat().st_size == len(content) and old.read_bytes() == content:
            return True
        return zlib.crc32(old.read_bytes()) == noted[old.name] if old.name in noted else ours(old)

    with replacing(name := report_name(path, known), known) as partial:
        partial.write_bytes(content)
    write_json(record, noted | {name.name: zlib.crc32(content)}, claimed)


def inert(cell: object) -> object:
    """A cell for a spreadsheet, in which users' text cannot run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A report for a spreadsheet. An earlier one has this header."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    start = text.getvalue().encode("utf-8-sig")
    writer.writerows(map(inert, row) for row in rows)
    content = text.getvalue().encode("utf-8-sig", "backslashreplace")
    write_report(path, content, lambda old: old.read_bytes().startswith(start))
