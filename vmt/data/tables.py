"""Text files and tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self, TextIO

from vmt.base.errors import VmtError, require
from vmt.data.walk import is_picture_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
PATH_HEADERS = (
    *("path", "image", "file", "filename", "filepath", "imagepath", "imagefile", "imagename"),
    *("photo", "picture", "img", "imageid", "id"),
)
_DELIMITERS = ",\t;|"
_TITLE_ROWS = 30

Columns = Mapping[str, Sequence[str]]
"""For each column that is wanted, the headers that mean it, best first."""


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or Western Windows text, past any byte-order mark. Line ends stay as they are."""
    from charset_normalizer import from_path

    match = from_path(path, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"]).best()
    if match is None:
        raise VmtError(f"{path} is not text in a known encoding; save it as UTF-8 (in Excel, 'CSV UTF-8')")
    return path.open(encoding=match.encoding.replace("utf_8", "utf_8_sig"), newline="")


def read_lines(path: Path) -> list[str]:
    """Only CR and LF end a line: a tab or U+2028 inside one is text."""
    with open_text(path) as file:
        return [line.rstrip("\r\n") for line in file]


class Table:
    """The rows of a delimited file, as (line number, the wanted columns' cells). Cells are always text.

    The delimiter and the header are found together: the header is the first row that, split by one of
    the delimiters, names every required column.
    """

    def __init__(self, path: Path, required: Columns, optional: Columns | None = None) -> None:
        self.path = path
        with _as_csv(path) if path.suffix.lower() == ".xlsx" else open_text(path) as file:
            self._encoding, self._sheet = file.encoding, file.getvalue() if isinstance(file, io.StringIO) else None
            lines = list(islice(file, _TITLE_ROWS))
        for number, line in enumerate(lines, 1):
            for delimiter in _DELIMITERS:
                cells = _split(line, delimiter)
                headers = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
                self.headers = _find(headers, {**required, **(optional or {})})
                if self.headers.keys() >= required.keys():
                    for header in self.headers.values():
                        require(headers.count(header) == 1, f"{path} has two columns named {header!r}")
                    self._columns = {name: headers.index(header) for name, header in self.headers.items()}
                elif "path" in required and len(cells) == len(required) and is_picture_name(cells[0].strip()):
                    self._columns = {name: index for index, name in enumerate(required)}  # it has no header
                    self.headers, number = {}, number - 1
                else:
                    continue
                self._delimiter, self._skip, self._width = delimiter, number, len(cells)
                self._header = cells if self.headers else None
                return
        wanted = " and ".join(f"{name!r} (or {', '.join(others[1:4])})" for name, others in required.items())
        raise VmtError(f"{path} has no header row with the columns {wanted}")

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        with (
            io.StringIO(self._sheet, "") if self._sheet else self.path.open(encoding=self._encoding, newline="") as file
        ):
            # Text with tabs between columns is seldom quoted, and may start a cell with a quote mark.
            strict = self._delimiter != "\t" or self._quoted_rightly(file)
            quoting = csv.QUOTE_MINIMAL if strict else csv.QUOTE_NONE
            file.seek(0)
            reader = self._reader(file, quoting)
            line = self._skip + 1
            try:
                for cells in reader:
                    if len(cells) > self._width and "".join(cells[self._width :]).strip():
                        raise csv.Error(f"more cells than the header; quote text that holds {self._delimiter!r}")
                    if "".join(cells).strip() and cells != self._header:
                        cells += [""] * (self._width - len(cells))
                        yield line, {name: cells[index].strip() for name, index in self._columns.items()}
                    line = self._skip + reader.line_num + 1
            except csv.Error as error:
                cause = "a quote mark that does not close its cell" if "expected" in str(error) else error
                raise VmtError(f"{self.path}, line {line}: {cause}") from None

    def _reader(self, file: TextIO, quoting: Any) -> Any:
        rows = islice(file, self._skip, None)
        return csv.reader(rows, delimiter=self._delimiter, quoting=quoting, skipinitialspace=True, strict=True)

    def _quoted_rightly(self, file: TextIO) -> bool:
        try:
            return all(len(cells) <= self._width for cells in self._reader(file, csv.QUOTE_MINIMAL))
        except csv.Error:
            return False


def _as_csv(workbook: Path) -> TextIO:
    """The first sheet of an Excel workbook, with the values that its formulas last had."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with workbook.open("rb") as file:
            sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise VmtError(f"{workbook} is not an Excel workbook that can be read: {error}") from None
    text = io.StringIO(newline="")
    csv.writer(text).writerows((f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row) for row in rows)
    text.seek(0)
    return text


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find(headers: list[str], columns: Columns) -> dict[str, str]:
    present = {name: [each for each in names if each in headers] for name, names in columns.items()}
    return {name: found[0] for name, found in present.items() if found}


class PathResolver:
    """Turns a table's cells into paths. They are relative to the table, or to a usual folder beside it."""

    def __init__(self, table: Path, folders: Sequence[Path] = ()) -> None:
        usual = [table.parent, *(table.parent / name for name in (table.stem, "images", "Images"))]
        self._folders = [os.path.join(folder, "") for folder in (*folders, *usual) if folder.is_dir()]

    @classmethod
    def for_coco(cls, annotations: Path) -> Self:
        split = annotations.stem.rpartition("_")[2]  # annotations/captions_val2017.json
        here, above = annotations.parent, annotations.absolute().parent.parent
        folders = [here / split, here / "images" / split, above / split, above / "images" / split, above / "images"]
        return cls(annotations, [*folders, here, here / "images", here / "data", above / "data"])

    def __call__(self, cell: str) -> str:
        """The path that exists or, failing that, the likeliest one, for the reader to report."""
        name = os.path.normpath(cell.replace("\\", "/"))
        suffixes = [""] if is_picture_name(name) else ["", ".jpg", ".JPEG", ".jpeg", ".png"]
        for suffix in suffixes:
            for folder in self._folders:
                if os.path.isfile(path := os.path.join(folder, name + suffix)):
                    return path
        return os.path.join(self._folders[0], name)
