"""A spreadsheet's sheets, as rows of text."""

from collections.abc import Iterator
from pathlib import Path

from vmt.base.errors import VmtError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def sheets(workbook: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """Each visible sheet's name and cells. A formula gives its last value, and a merged cell fills all its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    merges = workbook.suffix.lower() != ".ods"  # calamine reads none there
    try:
        with workbook.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for about in book.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
                rows = sheet.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                yield about.name, [list(map(_as_shown, row)) for row in rows]
    except CalamineError as error:
        raise VmtError(f"{workbook} is not an Excel workbook that can be read: {error}") from None


def _as_shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
