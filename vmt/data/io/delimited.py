"""The delimiter, the header and the rows of a table that people or spreadsheets have laid out."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from vmt.base.errors import VmtError
from vmt.data.io.walk import is_picture_name

_DELIMITERS = "\t,;|"
_LINES_SEARCHED = 60

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class HeaderClues:
    """What tells the header from titles above it and from the data below it."""

    score: Callable[[str], int]
    """2 for a cell that is a known header, 1 for one that resembles it, else 0."""
    absent: bool = False
    """The user has numbered the columns, so a table with no pictures' names has no header."""


class _Header(NamedTuple):
    merit: tuple[float, ...]
    cells: list[str]
    first_line: int
    """Of the data."""


def names_picture(cell: str) -> bool:
    """Also as an address with a query."""
    cell = cell.strip(' "')
    return is_picture_name(cell) or ("?" in cell and is_picture_name(cell.partition("?")[0]))


def of_grid(grid: list[list[str]], clues: HeaderClues) -> tuple[list[str], Iterator[Row]]:
    """The header and the rows of data, from a sheet's cells."""
    header = _find_header(list(enumerate(grid[:_LINES_SEARCHED], 1)), clues)
    return header.cells, _data(islice(enumerate(grid, 1), header.first_line - 1, None), header.cells, "", "")


def of_lines(lines: Callable[[], Iterator[str]], name: object, clues: HeaderClues) -> tuple[list[str], Iterator[Row]]:
    """The same from text, whose delimiter is the one that gives the likeliest header and the most regular rows."""

    def first_rows(delimiter: str) -> Iterator[Row]:
        with suppress(VmtError):  # with the wrong delimiter, a cell can grow too long
            yield from _parse(start, 1, name, delimiter, csv.QUOTE_MINIMAL, strict=False)

    start = list(islice(lines(), _LINES_SEARCHED))
    headers = {delimiter: _find_header(list(first_rows(delimiter)), clues) for delimiter in _DELIMITERS}
    delimiter, header = max(headers.items(), key=lambda each: each[1].merit)

    def rows(quoting: Literal[0, 3]) -> Iterator[Row]:
        parsed = _parse(islice(lines(), header.first_line - 1, None), header.first_line, name, delimiter, quoting)
        return _data(parsed, header.cells, name, delimiter)

    # Text with tabs between its columns is seldom quoted, and may start a cell with a quote mark.
    bare = delimiter == "\t" and not _quoted_rightly(rows(csv.QUOTE_MINIMAL))
    return header.cells, rows(csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL)


def _quoted_rightly(rows: Iterator[Row]) -> bool:
    """Not if quote marks fail to pair up, or do so around a whole row."""
    with suppress(VmtError):
        return not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells)
    return False


def _parse(
    lines: Iterable[str], first: int, name: object, delimiter: str, quoting: Literal[0, 3], strict: bool = True
) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict), first
    try:
        for cells in reader:
            if strict and first + reader.line_num > line + 1 and _swallows_rows(cells, delimiter):
                raise VmtError(f"{name}, line {line}: a stray quote mark makes the next rows a part of this one's cell")
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        cause = "a quote mark that does not close its cell" if "expected" in str(error) else error
        raise VmtError(f"{name}, line {line}: {cause}") from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a later line of this row names a picture in the same column as its first line does."""
    first, *later = (line.split(delimiter) for line in delimiter.join(cells).splitlines() or [""])
    return any(
        len(row) > 1 and any(all(map(names_picture, pair)) for pair in zip(first, row, strict=False)) for row in later
    )


def _data(rows: Iterable[Row], header: list[str], name: object, delimiter: str) -> Iterator[Row]:
    """Rows as wide as the header. Blank ones are no data, nor is the header again, as joined files have it."""
    width = len(header)
    for line, cells in rows:
        cells = [cell.strip() for cell in cells]
        if len(cells) != width:
            if any(cells[width:]):
                from_r = " or, in R, write with row.names=FALSE" * (
                    len(cells) == width + 1 and cells[0].strip('"') == "1"
                )
                advice = f"quote text that holds {delimiter!r}{from_r}"
                raise VmtError(f"{name}, line {line}: more cells than the header; {advice}")
            cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and cells != header:
            yield line, cells


def _find_header(rows: list[Row], clues: HeaderClues) -> _Header:
    """The row with the most known names. Where cells name pictures, it lies above them, or there is none."""

    def filled(cells: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells)

    rows = [(line, cells) for line, cells in rows if filled(cells)]
    wide = [at for at, (_, cells) in enumerate(rows) if filled(cells) > 1]
    scores = {at: sum(map(clues.score, rows[at][1])) for at in wide}
    pictured = next((at for at in wide if any(map(names_picture, rows[at][1]))), None)
    if pictured is None:
        above = wide * (not clues.absent)
        best = max(above, key=lambda at: (scores[at], len(rows[at][1]), -at), default=None)
    else:
        above = [at for at in wide if at < pictured or scores[at] >= 4]
        best = max(above, key=lambda at: (scores[at], len(rows[at][1]), at if at < pictured else -at), default=None)
    if best is None:
        data = rows[wide[0] if wide else 0 :]
        cells = [""] * (len(data[0][1]) if data else 0)
    else:
        data, cells = rows[best + 1 :], [cell.strip() for cell in rows[best][1]]

    parted = len(cells) > 1 and 2 * sum(len(row) > 1 for _, row in data) >= len(data)
    regular = sum(len(row) == len(cells) for _, row in data) / max(len(data), 1)
    names = [cell for _, row in data for cell in row if names_picture(cell)]
    clean = sum(not set(cell) & set(_DELIMITERS) for cell in names) / max(len(names), 1) + bool(names)
    merit = parted, 0 if best is None else scores[best], regular, clean
    return _Header(merit, cells, data[0][0] if data else rows[-1][0] + 1 if rows else 1)
