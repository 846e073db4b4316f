"""A folder for each class, told from folders that are only a data set's structure."""

import os
from collections.abc import Iterator
from pathlib import Path

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.formats.split_names import PICTURE_WORDS, words
from vmt.data.io.walk import holds, is_litter, is_picture_name, subfolders, walk
from vmt.data.labelled import Labelled

_STRUCTURE = {"images", "imgs", "img", "jpegimages", "annotations", "imagesets", "segmentationclass", "groundtruth"}
_INPUTS = {*PICTURE_WORDS, "jpegimages", "frames", "rgb", "scans", "input", "inputs", "original", "originals", "data"}
_ANNOTATIONS = {"masks", "mask", "labels", "label", "annotations", "gt", "groundtruth", "depth", "segmentations"}
_UNLABELLED = {"nolabel", "unlabeled", "unlabelled"}
_LITERALLY = "--format classes takes every folder for a class"


def picture_folders(folder: Path) -> list[Path]:
    return [folder / name for name in subfolders(folder) if holds(folder / name)]


def loose_pictures(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if is_picture_name(name) and not is_litter(name))


def is_structure(folder: Path) -> bool:
    """Whether its subfolders are parts of a data set, such as images and masks, or img2dataset's numbered ones."""
    names = subfolders(folder)
    plain = set(map(_plain, names))
    numbered = any((folder / f"{name}_stats.json").is_file() for name in names[:3])
    kinds = {name.rstrip("0123456789") for name in plain}  # KITTI has image_2 and label_2
    return bool(numbered or plain & _STRUCTURE or (kinds & _INPUTS and kinds & _ANNOTATIONS))


def read_class_folders(folder: Path, literally: bool = False) -> Labelled | None:
    classes = picture_folders(folder)
    if not classes:
        return None
    if not literally:
        names = some(each.name for each in classes)
        require(
            not is_structure(folder),
            f"{folder} has the folders {names}, which look like a data set's structure, not like classes; "
            f"name the folder that holds the classes. {_LITERALLY}",
        )
        whole = (classes[0] / "JPEGImages").is_dir()
        require(not whole, f"{folder} holds several data sets ({names}); name one. {_LITERALLY}")
    if loose := loose_pictures(folder):
        log.warning(f"{folder}: left out {some(loose, 3)}, in no class folder")
    skipped: list[Path] = []

    def pictures(each: Path) -> Iterator[str]:
        inner = [] if literally else subfolders(each)
        masks = [name for name in inner if _plain(name) in _ANNOTATIONS and _INPUTS.intersection(map(_plain, inner))]
        if not literally and _plain(each.name) in _UNLABELLED:
            skipped.append(each)
            return iter(())
        skipped.extend(each / name for name in masks if holds(each / name))
        starts = tuple(os.path.join(each, name, "") for name in masks)
        return (path for path in walk(each) if not path.startswith(starts))

    found = Labelled.from_pairs((path, each.name) for each in classes for path in pictures(each))
    if skipped:
        log.warning(f"left out {some(skipped, 3)}, whose names say that they hold no labelled pictures; {_LITERALLY}")
    return found if len(found) else None


def _plain(name: str) -> str:
    return "".join(words(name))
