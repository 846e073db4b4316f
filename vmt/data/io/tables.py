"""Tables of any kind, as columns of text: delimited files, workbooks, JSON records and Parquet."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from vmt.base.errors import VmtError, require
from vmt.data.io import delimited
from vmt.data.io.delimited import HeaderClues
from vmt.data.io.parquet import parquet_columns
from vmt.data.io.text import iter_lines, read_text
from vmt.data.io.workbooks import WORKBOOK_SUFFIXES, sheets
from vmt.data.strings import Strings

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)


@dataclass(frozen=True)
class Table:
    path: Path
    headers: list[str]
    """Empty strings, if the table has no header row."""
    columns: list[Strings]
    """Cells are always text. A list or an object stands as its JSON."""
    place: Callable[[int], str]
    """Where a row is, for a message."""
    sheet: str = ""
    embedded: set[int] = field(default_factory=set)
    """The columns that hold pictures themselves. Their cells are paths that `read_image` takes."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __str__(self) -> str:
        return f"{self.path}" + f" (sheet {self.sheet!r})" * bool(self.sheet)

    def part(self, rows: range) -> Self:
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, place=lambda row: self.place(rows[row]))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of a table that is stored in several files."""
        first, starts = parts[0], np.cumsum([0, *map(len, parts)])
        if len(parts) == 1:
            return first
        for part in parts:
            require(part.headers == first.headers, f"{part} has other columns than {first}")

        def place(row: int) -> str:
            number = int(starts.searchsorted(row, "right")) - 1
            return parts[number].place(row - starts[number])

        columns = [Strings(chain(*column)) for column in zip(*(part.columns for part in parts), strict=True)]
        return cls(first.path, first.headers, columns, place, embedded=set().union(*(each.embedded for each in parts)))


def read_tables(path: Path, encoding: str, clues: HeaderClues) -> list[Table]:
    """The file's table or, of a workbook, one for each visible sheet."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        headers, values, embedded = parquet_columns(path)
        columns = [Strings(map(as_cell, column)) for column in values]
        return [Table(path, headers, columns, lambda row: f"{path}, row {row + 1}", embedded=embedded)]
    if suffix in JSON_SUFFIXES:
        return [_from_records(path, encoding)]
    if suffix in WORKBOOK_SUFFIXES:
        return [_from_rows(path, *delimited.of_grid(grid, clues), name) for name, grid in sheets(path)]
    return [_from_rows(path, *delimited.of_lines(lambda: iter_lines(path, encoding), path, clues))]


def as_cell(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # how Hugging Face refers to a picture's file
        value = value["path"]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value).strip()


def _from_rows(path: Path, headers: list[str], rows: Iterable[tuple[int, list[str]]], sheet: str = "") -> Table:
    lines, width = array("q"), len(headers)

    def cells() -> Iterator[str]:
        for line, row in rows:
            lines.append(line)
            yield from row

    flat = Strings(cells())
    columns = [flat.take(range(at, len(flat), width)) for at in range(width)]
    origin = f"{path}, sheet {sheet!r}, row" if sheet else f"{path}, line"
    return Table(path, headers, columns, lambda row: f"{origin} {lines[row]}", sheet)


def _from_records(path: Path, encoding: str) -> Table:
    """JSON Lines, or one JSON list of objects. Numbers keep the digits that they were written with."""
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode
    is_list = next(filter(None, map(str.strip, iter_lines(path, encoding))), "").startswith("[")
    texts = [(1, read_text(path, encoding))] if is_list else enumerate(iter_lines(path, encoding), 1)
    headers: dict[str, None] = {}
    records: list[tuple[int, dict[str, str]]] = []
    for line, text in texts:
        try:
            found: Any = parse(text) if text.strip() else None
        except json.JSONDecodeError as error:
            at = error.lineno if is_list else line
            raise VmtError(f"{path}, line {at}: {error.msg}; a table in JSON has an object for each row") from None
        for number, record in enumerate(found, 1) if is_list else [(line, found)] * (found is not None):
            require(isinstance(record, dict), f"{path}: entry {number} is not a JSON object")
            by_column = record and all(isinstance(value, dict) and "0" in value for value in record.values())
            require(not by_column, f"{path} has an object for each column; in pandas, write it with orient='records'")
            headers |= dict.fromkeys(record)
            records.append((number, {name: as_cell(value) for name, value in record.items()}))
    columns = [Strings(record.get(name, "") for _, record in records) for name in headers]
    numbers, unit = array("q", (number for number, _ in records)), "entry" if is_list else "line"
    return Table(path, list(headers), columns, lambda row: f"{path}, {unit} {numbers[row]}")
