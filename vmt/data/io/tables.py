"""Tables, as people and spreadsheets save them."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.data.formats.headers import Columns, Header, find_header, plain, widest_row
from vmt.data.io.text import open_text
from vmt.data.io.walk import is_litter
from vmt.data.io.workbooks import WORKBOOK_SUFFIXES, sheets

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_LINES_SEARCHED = 60

Opener = Callable[[], TextIO]


def tables_in(folder: Path) -> list[Path]:
    names = (name for name in os.listdir(folder) if name.lower().endswith(TABLE_SUFFIXES))
    return sorted(folder / name for name in names if not is_litter(name))


def _sources(path: Path) -> Iterator[tuple[str, Opener]]:
    """Each sheet, with its name; or the one file, with none."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from ((name, partial(io.StringIO, text, "")) for name, text in sheets(path))
    else:
        with open_text(path) as file:
            encoding = file.encoding
        yield "", lambda: path.open(encoding=encoding, newline="")


def _locate(path: Path, required: Columns, optional: Columns) -> tuple[str, Opener, Header]:
    """The first source that has the columns, and its header."""
    present: list[str] = []
    for sheet, open_source in _sources(path):
        with open_source() as file:
            lines = list(islice(file, _LINES_SEARCHED))
        if header := find_header(lines, required, optional):
            return sheet, open_source, header
        present = max(present, widest_row(lines), key=len)
    wanted = " and ".join(f"{name!r} (or {', '.join(others[1:4])})" for name, others in required.items())
    found = f"; it has {some((repr(cell[:30]) for cell in present), 8)}" if len(present) > 1 else ""
    raise VmtError(f"{path} has no header row with the columns {wanted}{found}")


class Table:
    """The rows of a delimited file or a sheet, as (line number, the wanted columns' cells). Cells are always text."""

    def __init__(self, path: Path, required: Columns, optional: Columns | None = None) -> None:
        self.path, self._required = path, list(required)
        self._sheet, self._open, header = _locate(path, required, optional or {})
        self._header = header
        for name, places in header.columns.items():
            rivals = " and ".join(repr(header.cells[at]) for at in places[:2])
            require(len(places) == 1, f"{path} has two columns for the {name}, {rivals}; call only one {name!r}")
        self._columns = {name: places[0] for name, places in header.columns.items()}
        self.headers = {name: plain(header.cells[at]) for name, at in self._columns.items()}

    def announce(self) -> None:
        """Say what is read, where there was a choice."""
        cells = self._header.cells
        if not any(cells):
            log.info(f"{self.path} has no header that vmt knows; taking its columns as {' and '.join(self._required)}")
        elif self._sheet or len(cells) > len(self._columns):
            used = " and ".join(repr(cells[self._columns[name]].strip()) for name in self._required)
            log.info(f"{self.path}: using the columns {used}" + f" of the sheet {self._sheet!r}" * bool(self._sheet))

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        header, width = self._header, len(self._header.cells)
        with self._open() as file:
            # Text with tabs between columns is seldom quoted, and may start a cell with a quote mark.
            strict = header.delimiter != "\t" or self._quoted_rightly(file)
            file.seek(0)
            reader, line = self._reader(file, csv.QUOTE_MINIMAL if strict else csv.QUOTE_NONE), header.lines + 1
            try:
                for cells in reader:
                    if len(cells) > width and "".join(cells[width:]).strip():
                        raise csv.Error(f"more cells than the header; quote text that holds {header.delimiter!r}")
                    if "".join(cells).strip() and cells != header.cells:
                        cells += [""] * (width - len(cells))
                        yield line, {name: cells[index].strip() for name, index in self._columns.items()}
                    line = header.lines + reader.line_num + 1
            except csv.Error as error:
                cause = "a quote mark that does not close its cell" if "expected" in str(error) else error
                raise VmtError(f"{self.path}, line {line}: {cause}") from None

    def _reader(self, file: TextIO, quoting: Any) -> Any:
        rows = islice(file, self._header.lines, None)
        return csv.reader(rows, delimiter=self._header.delimiter, quoting=quoting, skipinitialspace=True, strict=True)

    def _quoted_rightly(self, file: TextIO) -> bool:
        try:
            return all(len(cells) <= len(self._header.cells) for cells in self._reader(file, csv.QUOTE_MINIMAL))
        except csv.Error:
            return False
