"""A table's rows as samples: pictures with labels or captions, or texts with labels."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np

from vmt.base.console import log, quiet
from vmt.base.errors import VmtError, require, some
from vmt.data.captioned import ANSWER as ANSWER_MARK
from vmt.data.captioned import Captioned, collect_captions
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import find_files, refuse_shared_files
from vmt.data.formats.split_names import by_split, folder_split, split_named
from vmt.data.formats.tables.cells import YES_OR_NO, as_list, parse_labels
from vmt.data.formats.tables.columns import (
    ANSWER,
    CAPTION,
    LABEL,
    QUESTION,
    TEXT,
    TEXT_LABEL,
    Columns,
    NoSuchColumn,
    open_tables,
)
from vmt.data.io.delimited import names_picture
from vmt.data.io.tables import Table
from vmt.data.labelled import Labelled
from vmt.data.strings import Strings

_MOST_MARGIN = 3
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#NV"}
_CORNERS = ({"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"x", "y", "w", "h"}, {"bbox"}, {"objects"})


@dataclass(frozen=True)
class Sheet:
    """A table whose columns are known."""

    columns: Columns
    kind: type[Labelled] | type[Captioned]
    inputs: int
    """The column of pictures, or of texts."""
    targets: list[int]
    """Those of the labels; or of the caption; or of a question and its answer."""
    splits: list[str] | None
    of_texts: bool = False
    split: str = ""
    """The one that its file, folder or sheet is named after."""

    @property
    def table(self) -> Table:
        return self.columns.table


def of_pictures(table: Table, hints: Hints, kinds: Collection[type]) -> Sheet:
    """With both kinds allowed, a table that has labels and captions is read for its labels."""
    require(len(table), f"{table} has no rows")
    columns = Columns(table, hints)
    pictures = columns.pictures()
    if pictures not in table.embedded and columns.names_pictures(pictures):
        table = columns.table = _without_margins(table, pictures, partial(_is_no_picture, table=table, hints=hints))
    splits = columns.splits()
    labels_wanted = Labelled in kinds and not (
        Captioned in kinds and hints.roles.keys() & {"text", "label"} == {"text"}
    )
    if labels_wanted and "label" not in hints.roles and any(each <= set(columns.plain) for each in _CORNERS):
        raise VmtError(
            f"{table} has boxes in a table, which vmt does not read: export COCO, YOLO or Pascal VOC. "
            "To classify whole pictures by one of its columns, give --columns label=HEADER"
        )
    captioned = Captioned in kinds and columns.has(CAPTION)
    if labels_wanted and (columns.has(LABEL) or not captioned) and (labels := columns.labels(LABEL)):
        for at in (at for at in columns.free if columns.plain[at] == "confidence" and columns.says_yes_or_no(at)):
            absent = "0" in table.columns[at]  # as in Open Images
            require(not absent, f"{table}: a {columns.name(at)} of 0 says that a label is absent; remove those rows")
        if captioned:
            log.info(f"{table} has labels and captions, and is read for its labels; see --captions")
        return Sheet(columns, Labelled, pictures, labels, splits)
    if Captioned in kinds:
        asked = columns.has(QUESTION) and columns.has(ANSWER) and "text" not in hints.roles
        texts = columns.by_header(QUESTION) + columns.by_header(ANSWER) if asked else columns.by_header(CAPTION)
        if texts := texts or columns.by_likeness(CAPTION):
            return Sheet(columns, Captioned, pictures, texts, splits)
    if not (last := columns.last_one()):
        raise columns.missing(LABEL if labels_wanted else CAPTION)
    if labels_wanted and len(set(table.columns[last[0]])) == len(table) > 5:
        raise NoSuchColumn(
            f"{table}: all the cells of column {columns.name(last[0])} differ, so it may hold captions; "
            f"say --columns label={last[0] + 1} or caption={last[0] + 1}"
        )
    return Sheet(columns, Labelled if labels_wanted else Captioned, pictures, last, splits)


def of_texts(table: Table, hints: Hints) -> Sheet:
    require(len(table), f"{table} has no rows")
    columns = Columns(table, hints)
    if texts := columns.by_header(TEXT):
        columns.table = _without_margins(table, texts[0], lambda cell: cell.casefold() in ("total", "grand total"))
    splits = columns.splits()
    texts = texts or columns.by_likeness(TEXT)
    labels = columns.labels(TEXT_LABEL) if texts or columns.has(TEXT_LABEL) else []
    if bool(texts) != bool(labels):
        texts, labels = texts or columns.last_one(), labels or columns.last_one()
    if not (texts and labels):
        raise columns.missing(TEXT_LABEL if texts else TEXT)
    return Sheet(columns, Labelled, texts[0], labels, splits, of_texts=True)


def _without_margins(table: Table, column: int, is_margin: Callable[[str], bool]) -> Table:
    """Without rows such as units below the header, or totals and remarks below the data."""
    cells, rows = table.columns[column], range(len(table))
    while len(rows) > 1 and rows.start < _MOST_MARGIN and is_margin(cells[rows[0]]):
        rows = rows[1:]
    while len(rows) > 1 and len(table) - rows.stop < _MOST_MARGIN and is_margin(cells[rows[-1]]):
        rows = rows[:-1]
    if len(rows) == len(table):
        return table
    margins = (*range(rows.start), *range(rows.stop, len(table)))
    log.warning(f"left out, as they are no samples: {some(map(table.place, margins), 3)}")
    return table.part(rows)


def _is_no_picture(cell: str, table: Table, hints: Hints) -> bool:
    if names_picture(cell):
        return False
    with suppress(VmtError), quiet():
        return not isfile(find_files({"": [cell]}, table.path, hints.root)[""][0])
    return True


def open_sheets(paths: Sequence[Path], hints: Hints, understand: Callable[[Table], Sheet]) -> list[Sheet]:
    """The table in these files. Of a workbook, the sheets that are named after splits, or the first that fits."""
    tables, sheets, errors = open_tables(paths, hints), [], []
    for table in [table for table in tables if len(table)] or tables[:1]:
        try:
            sheets.append(understand(table))
        except NoSuchColumn as error:
            errors.append((len(table.headers), error))
    if not sheets:
        raise max(errors, key=lambda each: each[0])[1] if errors else NoSuchColumn(f"{paths[0]} has no visible sheet")
    by_name = {Path(sheet.table.sheet): sheet for sheet in sheets}
    named = by_split({name: sheet.table.sheet for name, sheet in by_name.items()}) if len(sheets) > 1 else {}
    chosen = [replace(by_name[name], split=split) for split, name in named.items()] or sheets[:1]
    if others := [repr(it.table.sheet) for it in sheets if it.table.sheet not in {each.table.sheet for each in chosen}]:
        log.warning(f"{paths[0]}: left out the sheets {some(others)}; to use their rows, put all on one sheet")
    return chosen


def read_sheets(sheets: Sequence[Sheet]) -> dict[str, Any]:
    """Samples by split. Test rows are often published without labels, and are left out if they cannot be read."""
    found: dict[str, Any] = {}
    for sheet in sheets:
        _announce(sheet)
        rows, inputs = _rows_by_split(sheet), None
        for name, numbers in rows.items():
            split = name or "train"
            require(split not in found, f"{sheet.table} has {split} rows, and so has another table beside it")
            try:
                inputs = inputs or _inputs(sheet, rows)
                found[split] = (_labelled if sheet.kind is Labelled else _captioned)(sheet, numbers, inputs[name])
            except VmtError as error:
                if split != "test" or not found:
                    raise
                log.warning(f"left out the test split: {error}")
    if "train" in found and "val" in found and not sheets[0].of_texts:
        refuse_shared_files(found["train"].inputs, found["val"].inputs, sheets[0].table)
    return found


def _announce(sheet: Sheet) -> None:
    """Say what is read, where there was a choice."""
    columns, used = sheet.columns, [sheet.inputs, *sheet.targets]
    usual = len(used) == len(columns.plain) == 2 and columns.plain[used[1]] in ("label", "caption")
    if sheet.table.sheet or not usual:
        what = "captions" if sheet.kind is Captioned else "labels"
        inputs = f"{'texts' if sheet.of_texts else 'pictures'} from column {columns.name(sheet.inputs)}"
        log.info(f"{sheet.table}: {inputs}, {what} from {columns.names(sheet.targets)}")


def _rows_by_split(sheet: Sheet) -> dict[str, np.ndarray]:
    """By the table's column; else by its name; else by folders such as train/ and test/ in all its paths."""
    marks, column = sheet.splits, sheet.table.columns[sheet.inputs]
    if sheet.split and (sheet.split != "train" or len(set(marks or ())) < 2):  # a column may be left from the whole
        marks = None
    unmarked = not (marks or sheet.split or sheet.of_texts or "split" in sheet.columns.hints.roles)
    if unmarked and not split_named(sheet.table.path.stem) and all(map(folder_split, column)):
        folders = list(map(folder_split, column))
        marks = folders if len(set(folders)) > 1 else None
    if marks is None:
        return {sheet.split: np.arange(len(column))}
    names = np.array(marks)
    return {split: np.flatnonzero(names == split) for split in ("train", "val", "test") if split in marks}


def _inputs(sheet: Sheet, rows: dict[str, np.ndarray]) -> dict[str, Strings]:
    table = sheet.table
    cells = {split: table.columns[sheet.inputs].take(numbers.tolist()) for split, numbers in rows.items()}
    if sheet.of_texts or sheet.inputs in table.embedded:
        return cells
    own = split_named(table.path.stem) or ""
    found = find_files({split or own: each for split, each in cells.items()}, table.path, sheet.columns.hints.root)
    return dict(zip(cells, found.values(), strict=True))


def label_reader(sheet: Sheet) -> Callable[[int], list[str] | None]:
    """A function from a row's number to its labels: None if its cell is empty, and [] if it says that it has none."""
    columns, table = sheet.columns, sheet.table
    cells = [table.columns[at] for at in sheet.targets]
    if len(cells) > 1 and all(map(columns.says_yes_or_no, sheet.targets)):
        names = [table.headers[at] or str(at + 1) for at in sheet.targets]
        named = [(name, each) for name, each in zip(names, cells, strict=True) if name != "Unlabeled"]  # Roboflow's
        written_no = any(cell and not YES_OR_NO[cell.lower()] for column in cells for cell in set(column))

        def ticked(row: int) -> list[str] | None:
            unknown = written_no and not all(column[row] for column in cells)  # a blank is a no only among ticks
            return None if unknown else [name for name, column in named if YES_OR_NO[column[row].lower()]]

        return ticked
    if len(cells) > 1 and (marks := {cell for column in cells for cell in column}) <= {*YES_OR_NO, "-1", "-1.0"}:
        require(  # CelebA writes no as -1, and CheXpert writes maybe so
            marks <= {"1", "-1"},
            f"{table}: the columns {columns.names(sheet.targets)} have -1 beside 0 or blanks; write 1 or 0 for it",
        )
        return lambda row: [table.headers[at] for at in sheet.targets if table.columns[at][row] == "1"]
    usual = "" if sheet.of_texts else ";|"
    parsed = [
        parse_labels(column, columns.plain[at], columns.hints.separator, table, usual)
        for at, column in zip(sheet.targets, cells, strict=True)
    ]

    def labels(row: int) -> list[str] | None:
        found = [known[cell] for known, column in zip(parsed, cells, strict=True) if (cell := column[row])]
        return [label for each in found for label in each] if found else None

    return labels


def _labelled(sheet: Sheet, rows: np.ndarray, inputs: Strings) -> Labelled:
    table, labels_of, left_out, count = sheet.table, label_reader(sheet), [], 0

    def pairs() -> Iterator[tuple[str, str]]:
        nonlocal count
        for row, each in zip(rows.tolist(), inputs, strict=True):
            labels = labels_of(row)
            if labels and labels[0] in _SPREADSHEET_ERRORS:
                raise VmtError(f"{table.place(row)}: the label is a formula's error, {labels[0]}")
            if each and labels is not None:
                count += 1
                key = f"{row}:" + each.replace("\r\n", "\n") if sheet.of_texts else each  # equal texts stay apart
                yield from ((key, label) for label in labels or [""])
            elif sheet.of_texts or sheet.inputs in table.embedded:
                left_out.append(table.place(row))
            else:
                raise VmtError(f"{table.place(row)}: the {'label' if each else 'path'} is empty")

    found = Labelled.from_pairs(pairs())
    require(found.classes, f"{table} has no rows with labels")
    if left_out:
        log.warning(
            f"left out, as they lack a {'text' if sheet.of_texts else 'picture'} or a label: {some(left_out, 3)}"
        )
    if count > len(found):
        several = ", and a picture may have several labels" * found.multi_label
        log.warning(f"{table}: {count - len(found):,} rows name a picture again; each counts once{several}")
    return replace(found, inputs=Strings(key.partition(":")[2] for key in found.inputs)) if sheet.of_texts else found


def _captioned(sheet: Sheet, rows: np.ndarray, paths: Strings) -> Captioned:
    *questions, texts = (sheet.table.columns[at] for at in sheet.targets)
    # A caption may look like a list by chance; a whole column does not, nor does Label Studio's wrapping.
    listed = all(cell.startswith("[") and as_list(cell) is not None for cell in texts if cell)

    def described() -> Iterator[tuple[str, str, str]]:
        for row, path in zip(rows.tolist(), paths, strict=True):
            cell = texts[row]
            for text in (as_list(cell) if listed or cell.startswith('{"text":') else [cell]) or [""]:
                yield sheet.table.place(row), path, text and "".join(it[row] + ANSWER_MARK for it in questions) + text

    return collect_captions(described(), sheet.table)
