"""Splits that a format does not know of: lists of pictures beside the data, or folders deep in the pictures' paths."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.boxed import Boxed
from vmt.data.formats.split_names import PICTURE_WORDS, folder_split, split_lists
from vmt.data.io.text import read_lines
from vmt.data.io.walk import is_picture_name, subfolders
from vmt.data.strings import Strings

_LIST_FOLDERS = ("meta", "imagesets", "splits", "lists")
_IGNORE = "--columns split=none ignores the splits"


def divided(samples: Any, data: Path, encoding: str) -> dict[str, Any]:
    """Samples that were read as one set, by the splits that they are marked with, if any."""
    marks = _by_lists(samples.inputs, data, encoding) or _by_folders(samples.inputs, data)
    if not marks:
        return {"train": samples}
    rows = {split: np.flatnonzero(np.array(marks) == split) for split in ("train", "val", "test")}
    splits = {split: samples.take(numbers) for split, numbers in rows.items() if len(numbers)}
    if isinstance(samples, Boxed):  # the faults are those of the whole, and count once
        splits |= {split: replace(splits[split], faults=[]) for split in list(splits)[1:]}
    return splits


def _by_folders(paths: Strings, data: Path) -> list[str]:
    folders = {folder: os.path.abspath(folder) for folder in set(map(os.path.dirname, paths))}
    shared = os.path.commonpath(folders.values()) if folders else ""
    splits = {folder: folder_split(whole.removeprefix(shared) + "/") for folder, whole in folders.items()}
    if len(set(splits.values()) - {""}) < 2:
        return []
    unmarked = sorted(folder for folder, split in splits.items() if not split)
    require(not unmarked, f"{data} has pictures in folders of splits, and others in {some(unmarked, 3)}; {_IGNORE}")
    log.info(f"{data}: splits from the folders in the pictures' paths")
    return [splits[os.path.dirname(path)] for path in paths]


def _by_lists(paths: Strings, data: Path, encoding: str) -> list[str]:
    @cache
    def rows_ending(parts: int) -> dict[tuple[str, ...], list[int]]:
        rows: dict[tuple[str, ...], list[int]] = {}
        for row, path in enumerate(paths):
            rows.setdefault(_parts(path)[-parts:], []).append(row)
        return rows

    def rows_named(lines: list[str]) -> list[list[int]]:
        """All lines lose the same start, such as another machine's folders, so that none finds a namesake."""
        listed = [_parts(re.sub(r"(?<=\.\w\w\w)( \d+)+$", "", line)) for line in lines]  # Caffe adds a class
        for lost in range(max(map(len, listed), default=0)):
            rows = [rows_ending(len(each) - lost).get(each[lost:], []) if each[lost:] else [] for each in listed]
            if any(rows):
                return rows
        return []

    for lists in map(split_lists, _list_folders(data)):
        if lists.keys() <= {"train"}:
            continue
        marks = [""] * len(paths)
        for split, file in lists.items():
            lines = list(filter(None, map(str.strip, read_lines(file, encoding))))
            for line, rows in zip(lines, rows_named(lines), strict=False):
                require(len(rows) < 2, f"{file}: {line} could be {some(paths.take(rows), 3)}; {_IGNORE}")
                for row in rows:
                    require(marks[row] in ("", split), f"{file}: {line} is in the {marks[row]} list too; {_IGNORE}")
                    marks[row] = split
        if any(marks):
            log.info(f"{data}: splits from {some(lists.values())}")
            if "train" in lists and not all(marks):
                unlisted = (path for path, mark in zip(paths, marks, strict=True) if not mark)
                log.warning(f"left out, as they are in no split: {some(unlisted, 3)}")
            return marks if "train" in lists else [mark or "train" for mark in marks]
    return []


def _list_folders(data: Path) -> Iterator[Path]:
    above = [data.absolute().parent] * (data.name.lower() in PICTURE_WORDS)
    for root in [data, *above] if data.is_dir() else ():
        yield root
        yield from (root / name for name in subfolders(root) if name.lower() in _LIST_FOLDERS)


def _parts(path: str) -> tuple[str, ...]:
    return tuple((os.path.splitext(path)[0] if is_picture_name(path) else path).replace("\\", "/").split("/"))
