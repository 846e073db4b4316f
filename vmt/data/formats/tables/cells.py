"""What a cell says: one label or several, written as people, pandas and labelling tools write them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from vmt.base.console import log
from vmt.base.errors import VmtError

YES_OR_NO = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), False),
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_LIST = re.compile(rf"(?:c?\(|\[|\{{)\s*(?:(?:(?:np\.str_\()?(?:{_QUOTED})\)?)[,\s]*)*[\])}}]", re.DOTALL)
_SUSPECTS = {" ": ("spaces", "space"), ",": ("commas", ",")}


def as_list(cell: str) -> list[str] | None:
    """The items of a list in JSON, or as Python, NumPy or R print one of strings. None for any other cell."""
    if not cell.endswith(("]", ")", "}")):
        return None
    try:
        return _items(json.loads(cell, parse_int=str, parse_float=str), cell)
    except ValueError:
        if not _QUOTED_LIST.fullmatch(cell):
            return None
    return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell.replace("\n", " "))]


def _items(value: Any, cell: str) -> list[str]:
    if isinstance(value, dict):  # Label Studio wraps several answers
        if not value.keys() <= {"choices", "text"}:
            raise VmtError(f"a cell holds objects, such as boxes, which vmt does not read from a table: {cell[:60]}")
        value = list(value.values())
    if isinstance(value, list):
        return [item for each in value for item in _items(each, cell)]
    return [] if value is None else [str(value)]


def as_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """The cells that are lists. Items without quote marks, as in `[cat, dog]`, count only if all cells are lists."""
    found = {cell: items for cell in cells if (items := as_list(cell)) is not None}
    others = [cell for cell in cells if cell and cell not in found]
    if all(cell[0] + cell[-1] in ("[]", "{}") and cell[1] not in "'\"" for cell in others):
        for cell in others:
            numbers = re.fullmatch(r"[\d.\s]*", cell[1:-1])
            found[cell] = cell[1:-1].split() if numbers else cell[1:-1].split(",")
    return found


def parse_labels(
    cells: Iterable[str], header: str, separator: str | None, origin: object, usual: str = ";|"
) -> dict[str, list[str]]:
    """The labels in each distinct cell. The `usual` separators part them, and commas do too under a plural header."""
    distinct = set(cells) - {""}
    if separator == "none":
        return {cell: [cell] for cell in distinct}
    found, plural = as_lists(distinct), header.endswith(("labels", "tags", "classes", "categories"))
    plain = distinct - found.keys()
    if broken := next((cell for cell in plain if re.search(r"\[['\"].*['\"]", cell)), None):
        raise VmtError(f"{origin}: {broken[:60]!r} is not a whole list; --separator none takes it for one label")
    if separator:
        pattern = r"\s+" if separator in ("space", " ") else re.escape(separator)
    else:
        marks = usual + "," * (plural and bool(usual))
        used = any(mark in cell for mark in marks for cell in plain)
        pattern = f"[{marks}]" if used else _unusual_separator(plain, plural, origin)
    found |= {cell: re.split(pattern, cell) if pattern else [cell] for cell in plain}
    found = {cell: [label.strip() for label in labels if label.strip()] for cell, labels in found.items()}
    widths = set(map(len, found.values()))
    if len(widths) == 1 and max(widths) > 1 and all(set(each) <= {"0", "1", "0.0", "1.0"} for each in found.values()):
        return {cell: [str(at) for at, bit in enumerate(bits) if YES_OR_NO[bit]] for cell, bits in found.items()}
    return found


def _unusual_separator(cells: set[str], plural: bool, origin: object) -> str:
    """Spaces or commas may part labels, or be part of one. Only the same labels in two orders prove the former."""
    for mark, (name, flag) in _SUSPECTS.items():
        parts = [[part.strip() for part in cell.split(mark) if part.strip()] for cell in cells]
        orders, groups = {tuple(each) for each in parts}, {frozenset(each) for each in parts}
        several = [group for group in groups if len(group) > 1]
        uses = Counter(part for group in groups for part in group)
        by_member: dict[str, list[frozenset[str]]] = {}
        for group in filter(None, groups):
            by_member.setdefault(min(group, key=lambda part: (uses[part], part)), []).append(group)
        # Made of words that other cells have too, and holding the whole of another cell; or all numbers.
        composed = [
            group
            for group in several
            if all(map(str.isdigit, group))
            or (
                all(uses[part] > 1 for part in group)
                and (plural or any(other < group for part in group for other in by_member.get(part, ())))
            )
        ]
        reordered = len(orders) > len(groups)
        if plural and reordered and 2 * len(composed) >= len(several):
            log.info(f"{origin}: {name} part the labels in a cell")
            return r"\s+" if mark == " " else mark
        example = next((cell for cell in sorted(cells) if mark in cell), "")
        advice = f"give --separator {flag} if {name} part labels, or --separator none if they do not"
        if composed and 2 * len(composed) >= len(several):
            raise VmtError(f"{origin}: {example!r} could be one label or several; {advice}")
        if plural and several:
            log.warning(f"{origin}: {example!r} is read as one label; {advice}")
    return ""
