"""Finding a table's delimiter, its header row, and the wanted columns among those that people name freely."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from vmt.data.io.walk import is_picture_name

PATH_HEADERS = (
    *("path", "image", "file", "filename", "filepath", "imagepath", "imagefile", "imagename"),
    *("photo", "picture", "img", "imageid", "id"),
)
LABEL_HEADERS = ("label", "labels", "class", "category", "tags", "classname", "classes", "tag", "target")
SPLIT_HEADERS = ("split", "set", "subset")
_DELIMITERS = ",\t;|"
_VAGUE = ("id", "title")
_EXACT, _PARTLY, _VAGUELY, _BY_CONTENT = range(4)

Columns = Mapping[str, Sequence[str]]
"""For each column that is wanted, the headers that mean it, best first. The column `path` holds pictures' names."""


@dataclass(frozen=True)
class Header:
    delimiter: str
    lines: int
    """Those before the first row of data."""
    cells: list[str]
    """Empty strings, if the table has no header."""
    columns: dict[str, list[int]]
    """For each wanted column that is there, those that fit best. More than one is ambiguous."""
    exact: bool = False


def plain(header: str) -> str:
    return "".join(_words(header))


def find_header(lines: list[str], required: Columns, optional: Columns) -> Header | None:
    """The first row that, split by one of the delimiters, names every required column. Exact names go first."""
    found = [header for delimiter in _DELIMITERS for header in _headers(lines, delimiter, required, optional)]
    return min(found, key=lambda header: (not header.exact, not any(header.cells), header.lines), default=None)


def widest_row(lines: list[str]) -> list[str]:
    """What is likeliest to be meant as the header, for a message."""
    rows = ([cell for cell in cells if cell.strip()] for each in _DELIMITERS for _, cells in _rows(lines[:5], each))
    return max(rows, key=len, default=[])


def _headers(lines: list[str], delimiter: str, required: Columns, optional: Columns) -> Iterator[Header]:
    rows, before = list(_rows(lines, delimiter)), 0
    taken = False  # whether the row above gives a column another meaning
    pictured = {at for _, cells in rows for at, cell in enumerate(cells) if _names_picture(cell)}
    for end, cells in rows:
        if "path" in required and any(map(_names_picture, cells)):
            if len(cells) == len(required) and _names_picture(cells[0]) and not taken:
                yield Header(delimiter, before, [""] * len(cells), {name: [at] for at, name in enumerate(required)})
            return
        fits = {name: _best(cells, names, pictured if name == "path" else set()) for name, names in required.items()}
        if len({places[0] for _, places in fits.values() if places}) == len(required):
            exact = all(fit in (_EXACT, _VAGUELY) for fit, _ in fits.values())
            more = {name: _best(cells, names, set()) for name, names in optional.items()}
            fits |= {name: each for name, each in more.items() if each[0] == _EXACT}
            yield Header(delimiter, end, cells, {name: places for name, (_, places) in fits.items()}, exact)
        before, taken = end, any(plain(cell) in names for cell in cells for names in optional.values())


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # with the wrong delimiter, a cell can grow too long
        yield from ((reader.line_num, cells) for cells in reader)


def _names_picture(cell: str) -> bool:
    return is_picture_name(cell.strip(' "').partition("?")[0])


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def _best(cells: list[str], names: Sequence[str], pictured: set[int]) -> tuple[int | None, list[int]]:
    """How well the best headers fit, and where they are. `pictured` are the columns that hold pictures' names."""

    def fit(at: int) -> tuple[int, bool, int] | None:
        whole, words = plain(cells[at]), _words(re.sub(r"\(.*\)", "", cells[at]))
        if whole in names:
            return _VAGUELY if whole in _VAGUE else _EXACT, at not in pictured, names.index(whole)
        # The last word says what a column is: a product description, but an image's width.
        telling = words if at in pictured else words[-1:] * (len(words) <= 4)
        if named := [names.index(word) for word in telling if word in names and word not in _VAGUE]:
            return _PARTLY, at not in pictured, min(named)
        return (_BY_CONTENT, False, 0) if at in pictured else None

    fits = {at: found for at in range(len(cells)) if (found := fit(at))}
    best = min(fits.values(), default=None)
    return (best[0], [at for at, found in fits.items() if found == best]) if best else (None, [])
