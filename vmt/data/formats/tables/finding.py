"""Which files in a folder are its table, or its tables by split."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from vmt.base.console import FAULT, log
from vmt.base.errors import VmtError, require, some
from vmt.data.formats.hints import Hints
from vmt.data.formats.split_names import by_split, split_named
from vmt.data.formats.tables.columns import NoSuchColumn
from vmt.data.formats.tables.reading import Sheet, open_sheets
from vmt.data.io.tables import TABLE_SUFFIXES, Table
from vmt.data.io.walk import SUFFIXES, files_in

_PART = re.compile(r"[-_]\d+-of-\d+.*(?=\.\w+$)|(?:^|(?<=part)[-_])\d+(?=\.parquet$)")
_PICTURE_NAME = re.compile("|".join("\0?".join(map(re.escape, suffix)) for suffix in SUFFIXES).encode(), re.IGNORECASE)


@dataclass
class Tables:
    sheets: list[Sheet] = field(default_factory=list)
    refusals: dict[Path, VmtError] = field(default_factory=dict)
    """Why files that name pictures, or a split, were not used. One of them is the reason if nothing else is there."""

    def refuse(self) -> None:
        for error in self.refusals.values():
            raise error


def is_surely_table(path: Path) -> bool:
    """A .txt or .json file that fails as one may as well be a licence or some settings."""
    return path.suffix.lower() not in (".txt", ".json")


def tables_in(folder: Path, hints: Hints, understand: Callable[[Table], Sheet]) -> Tables:
    """Tables that are called after splits; else the only one that has the columns."""
    usable, failed, stems = dict[Path, list[Sheet]](), dict[Path, VmtError](), dict[Path, str]()
    for name, paths in _table_files(folder).items():
        stems[paths[0]] = name.rpartition(".")[0]
        try:
            usable[paths[0]] = open_sheets(paths, hints, understand)
        except VmtError as error:
            failed[paths[0]] = error
    sure = list(filter(is_surely_table, failed))
    named = by_split({path: stems[path] for path in usable})
    for path in sure:
        split = next(iter(by_split({path: stems[path]})), None)
        unclear = not isinstance(failed[path], NoSuchColumn) and _names_pictures(path)
        if split != "test" and split not in named and (bool(split) if named else unclear):
            raise failed[path]
    if not usable:
        likely = [path for path in failed if path in sure or _names_pictures(path)]
        likely.sort(key=lambda path: (path not in sure, split_named(stems[path]) != "train"))
        return Tables(refusals={path: failed[path] for path in likely})
    others = some(path.name for path in usable if path not in named.values())
    if not named:
        require(len(usable) == 1, f"{folder} has several tables ({others}); name one")
        return Tables(next(iter(usable.values())))
    if others:
        log.info(f"{folder}: using the tables that are named after splits, and not {others}")
    return Tables([replace(sheet, split=split) for split, path in named.items() for sheet in usable[path]])


def _table_files(folder: Path) -> dict[str, list[Path]]:
    """Each table's files: one, or parts such as train-00000-of-00002.parquet."""
    parts: dict[str, list[Path]] = {}
    for path in files_in(folder, TABLE_SUFFIXES):
        download_log = (folder / path.stem).is_dir() and (folder / f"{path.stem}_stats.json").is_file()  # img2dataset's
        if not download_log:
            parts.setdefault(_PART.sub("", path.name), []).append(path)
    for paths in parts.values():
        if (stated := re.search(r"\d-of-(\d+)", paths[0].name)) and len(paths) < int(stated[1]):
            log.warning(f"{paths[0]} is one of {int(stated[1])} parts, of which {len(paths)} are there", extra=FAULT)
    return parts


def _names_pictures(path: Path) -> bool:
    """From the first bytes, in whatever encoding. A packed table may always do so."""
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return start.startswith((b"PK", b"PAR1", b"\xd0\xcf")) or bool(_PICTURE_NAME.search(start))
