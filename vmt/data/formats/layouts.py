"""The ways that labelled pictures lie on disk: class folders, tables, and ImageNet as distributed."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.data.formats.headers import LABEL_HEADERS, PATH_HEADERS, SPLIT_HEADERS
from vmt.data.formats.paths import PathResolver
from vmt.data.formats.shards import has_notes, noted_pictures, shards_by_split, shards_in
from vmt.data.formats.split_names import SPLITS, by_split, rows_by_split, to_evaluate
from vmt.data.imagenet import flat_validation_labels
from vmt.data.io.tables import TABLE_SUFFIXES, Table, tables_in
from vmt.data.io.text import read_lines
from vmt.data.io.walk import is_litter, is_picture_name, subfolders, walk
from vmt.data.labelled import Labelled


def find_splits(data: Path) -> dict[str, Labelled]:
    """The splits in `data`, by the names `train`, `val` and `test`. Data without splits is all `train`."""
    if has_notes(shards := shards_in(data), "label"):
        return _shard_splits(shards)
    require(not shards or data.is_dir(), f"{data} has no pictures with a .cls file or a label in their .json")
    require(data.exists(), f"{data} does not exist")
    if data.is_file():
        return _table_splits(data)
    for inner in (data / "ILSVRC/Data/CLS-LOC", data / "Data/CLS-LOC"):  # Kaggle's ImageNet
        if inner.is_dir():
            return find_splits(inner)
    folders = subfolders(data)
    parts = by_split(data / name for name in folders)
    parts |= by_split(file for file in tables_in(data) if _stands_for_split(file, parts))
    if parts.keys() == {"train"} and len(folders) > 1 and _is_class(parts["train"]):
        del parts["train"]  # it is a class, beside bus and car
    if "train" not in parts and "val" not in parts:
        return _folder_splits(data)
    if "test" in parts and not (parts["test"].is_dir() and subfolders(parts["test"])):
        del parts["test"]  # test pictures are often published without labels
    return {name: read_labelled(part) for name, part in parts.items()}


def read_labelled(data: Path) -> Labelled:
    return to_evaluate(find_splits(data), data)


def _shard_splits(shards: list[Path]) -> dict[str, Labelled]:
    """A classes.txt beside them names the numbers that are used as labels."""
    listed = shards[0].with_name("classes.txt")
    names = {str(number): name for number, name in enumerate(read_lines(listed))} if listed.is_file() else {}

    def pairs(some_shards: list[Path]) -> Iterator[tuple[str, str]]:
        for path, label in noted_pictures(some_shards, "label"):
            if label:
                yield path, names.get(label, label)
            else:
                log.warning(f"left out {path}, which has no label")

    return {split: Labelled.from_pairs(pairs(each), merge=False) for split, each in shards_by_split(shards).items()}


def _is_class(part: Path) -> bool:
    if not part.is_dir() or subfolders(part):
        return False
    return not any(map(_is_label_table, (*tables_in(part), *tables_in(part.parent))))


def _stands_for_split(table: Path, folders: dict[str, Path]) -> bool:
    split = SPLITS.get(table.stem.lower())
    return split is not None and split not in folders and _is_label_table(table)


def _is_label_table(path: Path) -> bool:
    try:
        _open_table(path)
    except VmtError:
        return False
    return True


def _folder_splits(folder: Path) -> dict[str, Labelled]:
    classes = [name for name in subfolders(folder) if next(walk(folder / name), None)]
    if len(classes) < 2:  # the labels, if any, are in a table
        if pairs := flat_validation_labels(folder):
            return {"train": Labelled.from_pairs(pairs)}
        beside = [Path(f"{folder.absolute()}{suffix}") for suffix in TABLE_SUFFIXES]
        tables = [path for path in (*tables_in(folder), *beside) if path.is_file() and _is_label_table(path)]
        require(len(tables) < 2, f"{folder} has several label tables ({some(tables)}); name one of them")
        if tables:
            return _table_splits(tables[0], folder)
    loose = [name for name in sorted(os.listdir(folder)) if is_picture_name(name) and not is_litter(name)]
    require(classes or loose, f"{folder} holds no pictures")
    require(
        classes,
        f"{folder} has pictures but no labels: it needs a folder for each class, a table of path and label, "
        "or for ImageNet's val/ either LOC_val_solution.csv or the unpacked devkit beside it",
    )
    if loose:
        log.warning(f"{folder}: left out {some(loose, 3)}, in no class folder")
    return {"train": Labelled.from_pairs((path, name) for name in classes for path in walk(folder / name))}


def _open_table(path: Path) -> Table:
    return Table(path, {"path": PATH_HEADERS, "label": LABEL_HEADERS}, {"split": SPLIT_HEADERS})


def _table_splits(path: Path, folder: Path | None = None) -> dict[str, Labelled]:
    table, resolve = _open_table(path), PathResolver(path, [folder] if folder else [])
    # A single label may hold commas ("tench, Tinca tinca"); under a plural header they part labels.
    separators = re.compile("[;|,]" if table.headers["label"].endswith(("labels", "tags", "classes")) else "[;|]")

    def pairs(rows: Iterable[tuple[int, dict[str, str]]]) -> Iterator[tuple[str, str]]:
        for line, row in rows:
            labels = [label.strip() for label in separators.split(row["label"]) if label.strip()]
            if not (row["path"] and labels):
                raise VmtError(f"{path}, line {line}: the {'label' if row['path'] else 'path'} is empty")
            picture = resolve(row["path"])
            yield from ((picture, label) for label in labels)

    splits = {name: Labelled.from_pairs(pairs(rows)) for name, rows in rows_by_split(table).items()}
    require(any(splits.values()), f"{path} has no rows")
    return splits
