"""Flags and output that commands share."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from vmt.base.console import log, printable, track
from vmt.base.errors import require, some
from vmt.base.outputs import check_replaceable
from vmt.base.plots import is_figure


@dataclass(frozen=True)
class ModelFlags:
    model: str | None = None
    """A model folder or a hub id."""
    mode: Literal["exact", "balanced", "fastest"] = "balanced"
    """How much accuracy may be traded for speed."""
    device: str = "auto"
    """auto, or any device that torch has, such as cpu, cuda, cuda:1, mps or xpu."""
    json: bool = False
    """Print JSON lines, not a table."""


def print_json(line: object) -> None:
    print(json.dumps(line), flush=True)


def shown_lines(text: str) -> str:
    """Printable, with its line breaks kept."""
    return "\n".join(map(printable, text.split("\n")))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each column is as wide as its widest cell."""
    table = [[header.upper() for header in headers], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        _print_row(row, widths)


def _print_row(cells: Iterable[str], widths: Sequence[int]) -> None:
    """Nothing is ever cut."""
    print("  ".join(map(str.ljust, cells, widths)).rstrip(), flush=True)


def print_results(
    results: Iterable[Any],
    json: bool,
    columns: dict[str, int],
    rows: Callable[[Any], Sequence[Sequence[str]]],
    key: str = "path",
) -> int:
    """Print each result as JSON, or its `rows` in columns of these widths. Gives the exit status."""
    failed = False
    widths = [*columns.values(), 0]
    if not json:
        _print_row(map(str.upper, (*columns, key)), widths)
    for result in results:
        if result.error:
            failed = True
            log.error(result.error)
        if json:
            print_json({key: result.path} | ({"error": result.error} if result.error else result.as_json()))
        elif not result.error:
            for rank, row in enumerate(rows(result)):
                _print_row(map(printable, (*row, "" if rank else result.path)), widths)
    return int(failed)


def check_figure(path: Path, flag: str) -> None:
    require(path.suffix.lower() in (".png", ".jpg", ".svg", ".pdf"), f"{flag} must end in .png, .jpg, .svg or .pdf")
    check_replaceable(path, is_figure)


def with_lines(arguments: list[str], file: Path | None, encoding: str) -> list[str]:
    """The arguments, then the lines of a file or, for -, of standard input."""
    from vmt.data.io.text import decode, read_lines, split_lines

    if file is None:
        return arguments
    if str(file) != "-":
        return [*arguments, *read_lines(file, encoding)]
    lines = split_lines(decode(sys.stdin.buffer, "standard input", encoding))
    return [*arguments, *(line.rstrip("\r\n") for line in lines)]


def listed_paths(lines: list[str]) -> list[str]:
    """Without blank lines, or the spaces and quote marks that copying a path leaves."""
    return [line if os.path.exists(line) else line.strip().strip('"') for line in lines if line.strip()]


def pictures_in(paths: Sequence[str]) -> Iterator[str]:
    """The files named, and the pictures in the folders named."""
    from vmt.data.io.walk import expand

    require(paths, "name at least one picture or folder")
    found = expand(paths)
    first = next(found, None)
    require(first is not None, f"no pictures in {some(paths)}")
    return chain([first or ""], found)


def with_progress[T](results: Iterable[T], paths: Sequence[str], doing: str, printing: bool = True) -> Iterable[T]:
    """A bar, unless the results themselves are appearing on the terminal."""
    from vmt.data.io.walk import expand

    if not sys.stderr.isatty() or (printing and sys.stdout.isatty()):
        return results
    return track(results, doing, "pictures", sum(1 for _ in expand(paths)))
