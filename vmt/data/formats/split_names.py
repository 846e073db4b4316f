"""What people call the training, validation and test splits."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from vmt.base.console import log
from vmt.base.errors import choose
from vmt.data.io.tables import Table

T = TypeVar("T")

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(name: str) -> str | None:
    """The split that a word of a file's name stands for, as in `instances_val2017`."""
    return next((SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS), None)


def by_split(paths: Iterable[Path]) -> dict[str, Path]:
    """Those that are called after a split, as `train` and `dev.csv` are."""
    names = {path: (path.name if path.is_dir() else path.stem).lower() for path in paths}
    return {SPLITS[name]: path for path, name in names.items() if name in SPLITS}


def rows_by_split(table: Table) -> dict[str, Iterable[tuple[int, dict[str, str]]]]:
    """A table is all `train`, unless it has a column of splits."""
    table.announce()
    header = table.headers.get("split")
    if header != "split" and not (header and any(row["split"].lower() in SPLITS for _, row in table)):
        return {"train": table}  # a `set` may as well be one of products

    def split_of(line: int, row: dict[str, str]) -> str:
        return choose(f"split ({table.path}, line {line})", row["split"].lower().replace("restval", "train"), SPLITS)

    def rows(split: str) -> Iterable[tuple[int, dict[str, str]]]:
        return (each for each in table if split_of(*each) == split)

    return {split: rows(split) for split in sorted({split_of(*each) for each in table})}


def to_evaluate(splits: Mapping[str, T], data: Path) -> T:
    """The validation split, else the test split, else everything."""
    name = next(name for name in ("val", "test", "train") if name in splits)
    if len(splits) > 1:
        log.info(f"using the {name} split of {data}")
    return splits[name]
