"""What people call the training, validation and test splits, in the names of files and folders and in cells."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.io.walk import files_in

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PICTURE_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "picture", "pictures", "jpegimages"}
FILLER_WORDS = {"set", "data", "dataset", "split", "labels", "annotations", "captions", "metadata", *PICTURE_WORDS}
_JOINED = re.compile(rf"\b({'|'.join(SPLITS)})({'|'.join(FILLER_WORDS)})\b")


def words(name: str) -> list[str]:
    """`trainSet_v2` and `trainset-V2` are both train, set, v, 2."""
    found = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return _JOINED.sub(r"\1 \2", " ".join(found)).split()


def split_named(name: str) -> str | None:
    """The one split that a name's words stand for, as in `instances_val2017`."""
    named = {SPLITS[word] for word in words(name) if word in SPLITS}
    return named.pop() if len(named) == 1 else None


def split_in_cell(cell: str) -> str | None:
    """The split that a cell names and says nothing beside, as `Valid`, `train2017` and `PublicTest` do."""
    others = {word for word in words(cell) if word not in SPLITS and not word.isdigit()}
    return split_named(cell) if others <= {"set", "data", "public", "private"} else None


def by_split(names: Mapping[Path, str]) -> dict[str, Path]:
    """The paths that are called after a split: as `train` and `dev_set` are, or as `seg_train` is beside `seg_test`.

    `train_station` beside `test_tube` is neither, as the rest of their names differs.
    """
    families: dict[str, dict[str, list[Path]]] = {}
    for path, name in names.items():
        if split := split_named(name):
            rest = " ".join(word for word in words(name) if word not in SPLITS and word not in FILLER_WORDS)
            families.setdefault(rest, {}).setdefault(split, []).append(path)
    fitting = [families[""]] if "" in families else [family for family in families.values() if len(family) > 1]
    found: dict[str, Path] = {}
    for split, paths in (each for family in fitting for each in family.items()):
        rivals = [*paths, *([found[split]] if split in found else [])]
        require(len(rivals) == 1, f"{some(rivals)} could each be the {split} split; name each split's, with --val")
        found[split] = paths[0]
    return dict(sorted(found.items(), key=lambda each: ("train", "val", "test").index(each[0])))


def folders_by_split(folders: Iterable[Path]) -> dict[str, Path]:
    return by_split({folder: folder.name for folder in folders})


def folder_split(path: str) -> str:
    """The split that the innermost such folder of a file's path is called after, if any is."""
    folders = path.replace("\\", "/").split("/")[:-1]
    return next(filter(None, map(split_in_cell, reversed(folders))), "")


def split_lists(folder: Path) -> dict[str, Path]:
    """Text files such as `train.txt`. Pascal VOC's `cat_train.txt` is none, nor is `trainval` beside `train`."""
    names = {path: path.stem for path in files_in(folder, ".txt") if split_in_cell(_bare(path.stem))}
    whole = [path for path, name in names.items() if name.lower() == "trainval"]
    lists = by_split({path: _bare(name) for path, name in names.items() if path not in whole})
    if "train" not in lists and whole:
        return {"train": whole[0]} | {split: path for split, path in lists.items() if split == "test"}
    return lists


def _bare(name: str) -> str:
    return " ".join(word for word in words(name) if word not in (*PICTURE_WORDS, "list", "files", "ids", "split"))


def to_train[T](splits: Mapping[str, T], data: Path | None) -> T:
    only = " and ".join(splits)
    require("train" in splits, f"{data} has no training split, only {only}; --columns split=none trains on a lone one")
    return splits["train"]


def to_evaluate[T](splits: Mapping[str, T], data: Path) -> T:
    """The validation split, else the test split, else everything."""
    name = next(name for name in ("val", "test", "train") if name in splits)
    if len(splits) > 1:
        log.info(f"using the {name} split of {data}")
    return splits[name]
