"""Finding the boxes in a file or folder."""

from pathlib import Path

from vmt.base.errors import require
from vmt.base.files import read_json
from vmt.data.boxed import Boxed
from vmt.data.formats.coco import read_coco
from vmt.data.formats.split_names import split_named, to_evaluate
from vmt.data.formats.yolo import yolo_splits
from vmt.data.io.walk import is_litter


def box_splits(data: Path) -> dict[str, Boxed]:
    """As `find_splits`, for boxes; `{}` if `data` has none."""
    if data.suffix.lower() in (".yaml", ".yml") and data.is_file():
        return yolo_splits(data.parent, data)
    files = [data] if data.suffix.lower() == ".json" and data.is_file() else []
    if data.is_dir():
        files = sorted(path for path in (*data.glob("*.json"), *data.glob("*/*.json")) if _is_annotations(path, data))
        files = [path for path in files if path.name.startswith("instances")] or files
    found: dict[str, Boxed] = {}
    for path in files:
        content = read_json(path)
        if isinstance(content, dict) and content.keys() >= {"images", "categories"} and content["categories"]:
            split = split_named(path.stem) or split_named(path.parent.name) or "train" if len(files) > 1 else "train"
            require(split not in found, f"{data} has several files of boxes for one split; name one, such as {path}")
            found[split] = read_coco(path, content)
    return found or (yolo_splits(data) if data.is_dir() else {})


def read_boxed(data: Path) -> Boxed:
    return to_evaluate(required_box_splits(data), data)


def required_box_splits(data: Path) -> dict[str, Boxed]:
    require(data.exists(), f"{data} does not exist")
    splits = box_splits(data)
    require(splits, f"{data} has no boxes: give COCO's JSON, or YOLO's images/ and labels/")
    return splits


def _is_annotations(path: Path, data: Path) -> bool:
    near = path.parent == data or path.parent.name.lower() == "annotations" or split_named(path.parent.name)
    named = any(word in path.name.lower() for word in ("instances", "annotation", "coco", "result", "label"))
    return bool(near and (named or split_named(path.stem))) and not is_litter(path.name)
