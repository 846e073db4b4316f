"""A folder whose labels or captions are in tables, in the names of its subfolders, or in files beside the pictures."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vmt.base.console import log, quiet
from vmt.base.errors import VmtError, require, some
from vmt.data.captioned import Captioned
from vmt.data.formats.class_folders import is_structure, picture_folders, read_class_folders
from vmt.data.formats.hints import Hints
from vmt.data.formats.sidecars import has_sidecars, read_sidecars
from vmt.data.formats.split_names import folders_by_split, split_in_cell
from vmt.data.formats.tables.columns import LABEL
from vmt.data.formats.tables.finding import Tables, is_surely_table, tables_in
from vmt.data.formats.tables.reading import Sheet, label_reader, of_pictures, open_sheets, read_sheets
from vmt.data.io.tables import TABLE_SUFFIXES
from vmt.data.io.walk import SUFFIXES, holds, subfolders, walk
from vmt.data.labelled import Labelled, tidy_label

Recognise = Callable[[Path], dict[str, Any]]
_DATA_FILES = (".tar", ".parquet", ".csv", ".tsv", ".jsonl")
_CLASSES_PROBED = 3
_ALSO_CLASSES = ("train", "valid")


def split_folders(folder: Path) -> dict[str, Path]:
    """Its subfolders that are splits. A flat `train` beside `bus` is a class, as is `valid` beside `invalid`."""
    filled = [folder / name for name in subfolders(folder) if holds(folder / name, SUFFIXES + _DATA_FILES)]
    parts = folders_by_split(filled)
    others = [each for each in filled if each not in parts.values()]
    if len(parts) != 1 or not others:
        return parts
    (part,) = parts.values()
    plain = not subfolders(part) and not holds(part, _DATA_FILES)
    plain &= not any(split_in_cell(each.name) for each in others)  # Kaggle's `train` beside `test1`
    return {} if plain and part.name.lower() in _ALSO_CLASSES else parts


def read_folder(folder: Path, hints: Hints, kinds: Collection[type], recognise: Recognise) -> dict[str, Any]:
    """`recognise` reads the folder of one split, in whatever format it is."""
    if hints.format == "classes" and not folders_by_split(picture_folders(folder)).keys() >= {"train", "val"}:
        return _classes(folder, hints, kinds)
    parts, asked = split_folders(folder), hints.format == "table" or bool(hints.roles.keys() - {"split"})
    captioned = Captioned in kinds and not asked and has_sidecars(folder, surely=Labelled in kinds)
    tables = Tables()
    if not (captioned or hints.format in ("folders", "classes") or not {Labelled, Captioned} & set(kinds)):
        tables = _tables(folder, hints, kinds)
    sheets = tables.sheets
    if sheets and not asked and not hints.root:
        sheets = [sheet for sheet in sheets if _outranks_folders(sheet, folder, parts, kinds)]
    found = read_sheets(sheets) if sheets else {}
    if found and not sheets[0].split:
        return found
    try:
        found |= _parts(folder, {split: part for split, part in parts.items() if split not in found}, found, recognise)
        if not (found or parts or hints.format == "table"):
            found = {"train": read_sidecars(folder, hints)} if captioned else _classes(folder, hints, kinds)
    except VmtError:
        tables.refuse()
        raise
    if not found:
        tables.refuse()
    for path in filter(is_surely_table, tables.refusals):
        log.warning(f"using the folders in {folder}, and not this table: {tables.refusals[path]}")
    return found


def _classes(folder: Path, hints: Hints, kinds: Collection[type]) -> dict[str, Any]:
    if Labelled not in kinds or hints.format not in (None, "folders", "classes"):
        return {}
    for each in picture_folders(folder)[:_CLASSES_PROBED] if hints.format is None else ():
        sheets = []
        with suppress(VmtError), quiet():
            sheets = tables_in(each, hints, partial(of_pictures, hints=hints, kinds=[Labelled])).sheets
        for sheet in (sheet for sheet in sheets if sheet.columns.plain[sheet.targets[0]] in LABEL.headers.split()):
            require(
                len(set(sheet.table.columns[sheet.targets[0]])) == 1,
                f"{sheet.table} has several labels for one folder's pictures: join such tables into one in {folder}, "
                "or take the folders for the classes with --format folders",
            )
    found = read_class_folders(folder, literally=hints.format == "classes")
    return {"train": found} if found else {}


def _tables(folder: Path, hints: Hints, kinds: Collection[type]) -> Tables:
    """Those in the folder or, for a flat folder such as `val`, a `val.csv` beside it."""
    tables = tables_in(folder, hints, partial(of_pictures, hints=hints, kinds=kinds))
    if not (tables.sheets or tables.refusals or picture_folders(folder)):
        beside = [path for suffix in TABLE_SUFFIXES[:2] if (path := Path(f"{folder.absolute()}{suffix}")).is_file()]
        understand = partial(of_pictures, hints=replace(hints, root=hints.root or folder), kinds=kinds)
        tables.sheets = open_sheets(beside[:1], hints, understand) if beside else []
    return tables


def _parts(folder: Path, parts: dict[str, Path], tabled: dict[str, Any], recognise: Recognise) -> dict[str, Any]:
    """Each split's folder. Test pictures are often published without labels, and are then left out."""
    found, unread = dict[str, Any](), []
    for split, part in parts.items():
        try:
            inner = recognise(part)
            require(len(inner) < 2, f"{part} is a split, and has splits of its own; name it, or a table in it")
        except VmtError as error:
            if split != "test" or not (found or tabled):
                raise
            log.warning(f"left out the test split: {error}")
            continue
        if inner:
            (found[split],) = inner.values()
        else:
            unread.append(split)
    if found or tabled:
        for split in unread:
            if split != "test":
                raise no_labels(parts[split])
            log.info(f"left out {parts[split]}, which has nothing to score against")
    others = [each.name for each in picture_folders(folder) if each not in parts.values()] if parts else []
    if others and not tabled:
        require(
            len(parts) > 1,
            f"{folder} has {some(each.name for each in parts.values())} beside {some(others)}: if that is a split, "
            "name it or move the others; --format classes takes every folder for a class",
        )
    if found and not tabled:
        rest = (name for name in subfolders(folder) if folder / name not in parts.values())
        if others := [name for name in rest if name in others or holds(folder / name, (".tar", ".parquet"))]:
            log.warning(f"{folder}: left out {some(others)}, which are in no split")
    return found


def no_labels(folder: Path) -> VmtError:
    return VmtError(
        f"{folder} has pictures but no labels: it needs a folder for each class, a table of path and label, "
        "or for ImageNet's val/ either LOC_val_solution.csv or the unpacked devkit beside it"
    )


def _outranks_folders(sheet: Sheet, folder: Path, parts: dict[str, Path], kinds: Collection[type]) -> bool:
    """Whether to read a table that lies beside what may be class folders. If they disagree, the user must choose."""
    homes = [parts[sheet.split]] if sheet.split in parts else [] if sheet.split else list(parts.values()) or [folder]
    classes = [each for home in homes if not is_structure(home) for each in picture_folders(home)]
    official = sheet.table.path.stem.lower() == "metadata"  # Hugging Face's layout, in which the table wins
    if Labelled not in kinds or len(classes) < 2 or official or sheet.inputs in sheet.table.embedded:
        return True
    if sheet.kind is Captioned:
        if sheet.columns.plain[sheet.targets[-1]].startswith("caption"):
            return True
        log.info(f"{folder} is read for its class folders; for the captions in {sheet.table}, see --captions")
        return False

    def key(path: str, label: str) -> tuple[str, str]:
        name = path.replace("\\", "/").rpartition("/")[2]
        return (name.rpartition(".")[0] or name).casefold(), tidy_label(label.replace("_", " ")).casefold()

    with quiet():
        filed, labels = {key(path, each.name) for each in classes for path in walk(each)}, label_reader(sheet)
    cells = enumerate(sheet.table.columns[sheet.inputs])
    listed = {key(cell, label) for row, cell in cells for label in labels(row) or ()}
    names = {name for name, _ in filed}
    if not any(name in names for name, _ in listed):  # the table is about other pictures
        log.warning(f"using the folders in {folder}, and not {sheet.table}, whose pictures are not in them")
        return False
    require(
        all(each in filed for each in listed if each[0] in names),
        f"{sheet.table} gives other labels than the folders {some(each.name for each in classes)}; "
        "choose with --format table or --format folders",
    )
    return bool(sheet.splits) and not parts
