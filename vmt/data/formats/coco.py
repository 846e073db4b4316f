"""Boxes in COCO's JSON."""

import math
from array import array
from pathlib import Path
from typing import Any

from vmt.base.errors import UnreadableFile, VmtError, require
from vmt.data.boxed import Boxed, boxed_from, checked_corners
from vmt.data.formats.paths import PathResolver
from vmt.data.io.images import read_image
from vmt.data.labelled import tidy_label


def read_coco(path: Path, content: dict[str, Any]) -> Boxed:
    resolve, values, faults = PathResolver.for_coco(path), array("d"), []
    try:
        names = {str(each["id"]): tidy_label(str(each["name"] or each["id"])) for each in content["categories"]}
        pictures = {str(each["id"]): number for number, each in enumerate(content["images"])}
        paths = [resolve(each["file_name"]) for each in content["images"]]
        sizes = [_size(each, file) for each, file in zip(content["images"], paths, strict=True)]
    except (KeyError, TypeError, ValueError) as error:
        raise VmtError(f"{path} is not in COCO's format: {error!r}") from None
    require(len(pictures) == len(paths), f"{path} gives two pictures the same id")
    classes = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
    for number, note in enumerate(content.get("annotations", ())):
        try:
            picture, name = pictures[str(note["image_id"])], names[str(note["category_id"])]
            (x, y, width, height), (across, down) = map(float, note["bbox"]), sizes[picture]
            box = checked_corners(x / across, y / down, width / across, height / down)
            area = float(note.get("area") or width * height) / (across * down)
            values.extend((picture, classes[name], *box, int(note.get("iscrowd") or 0), area))
        except KeyError as error:
            faults.append(f"{path}, annotation {note.get('id', number)}: {error} is missing or not defined")
        except (TypeError, ValueError) as error:
            faults.append(f"{path}, annotation {note.get('id', number)}: {error}")
    return boxed_from(paths, list(classes), values, faults, sizes=dict(zip(paths, sizes, strict=True)))


def _size(entry: dict[str, Any], path: str) -> tuple[float, float]:
    if entry.get("width") and entry.get("height"):
        return float(entry["width"]), float(entry["height"])
    try:
        return read_image(path).size
    except UnreadableFile:  # whoever reads it as a picture will report it
        return math.inf, math.inf
