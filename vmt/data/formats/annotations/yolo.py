"""Boxes in YOLO's text files, as Ultralytics, Darknet, Roboflow, CVAT and Label Studio lay them out."""

import os
import re
from array import array
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.data.boxed import CLASS, Boxed, boxed_from, checked_corners
from vmt.data.formats.class_folders import picture_folders
from vmt.data.formats.class_names import class_names, numbered, read_names
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import Disk, find_files
from vmt.data.formats.sidecars import PICTURES_PROBED, holds_boxes
from vmt.data.formats.split_names import folders_by_split, split_in_cell
from vmt.data.io.text import UndecodableText, read_lines, read_text
from vmt.data.io.walk import files_in, first_pictures, subfolders, walk

_DESCRIPTIONS = (".yaml", ".yml", ".data")
_NO_SPLITS = {"path", "names", "nc", "classes", "backup", "eval", "download", "kpt_shape", "flip_idx", "roboflow"}


@dataclass(frozen=True)
class _Description:
    """Ultralytics' `data.yaml`, or Darknet's `obj.data`."""

    path: Path
    names: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def keypoint_numbers(self) -> int:
        """How many follow the box on each line."""
        try:
            count, each = map(int, self.settings.get("kpt_shape") or (0, 0))
        except (TypeError, ValueError):
            raise VmtError(f"{self.path}: kpt_shape must be two numbers, such as [17, 3]") from None
        return count * each


def read_yolo(data: Path, hints: Hints) -> dict[str, Boxed]:
    if not (data.is_dir() or data.suffix.lower() in _DESCRIPTIONS):
        return {}
    folder, disk = data if data.is_dir() else data.parent, Disk()
    description = _find_description(data, hints.encoding)
    probed = first_pictures(folder, 4 * PICTURES_PROBED)
    if not description and not any(holds_boxes(file) for it in probed if (file := _label_file(folder, it, disk))):
        return {}
    pictures = _stated_pictures(description, hints) if description else {}
    lost = [split for split, paths in pictures.items() if not paths and split != "test"]
    if lost or not any(pictures.values()):
        usual = _usual_pictures(folder)
        lost = [split for split in lost if split not in usual and any(pictures.values())]
        require(not lost, f"{data} gives a path for {some(lost)} that has no pictures; see --root")
        pictures = usual | {split: paths for split, paths in pictures.items() if paths}
    labels = {split: [_label_file(folder, path, disk) for path in paths] for split, paths in pictures.items() if paths}
    files = [file for each in labels.values() for file in each if file]
    if not any(map(holds_boxes, files)):
        require(not description or data.is_dir(), f"{data} leads to no label files with boxes in them")
        return {}
    places = dict.fromkeys(file.parent for file in files)
    names = (description and description.names) or class_names((folder, folder / "labels", *places), hints.encoding)
    keypoints, splits = description.keypoint_numbers if description else 0, {}
    for split, each in labels.items():
        if not any(each):
            require(split == "test", f"{data}: no {split} picture has a label file; {pictures[split][0]} has none")
            log.info(f"{data}: left out the test pictures, which have no label files")
            continue
        if bare := each.count(None):
            log.info(f"{data}: {bare:,} of {len(each):,} {split} pictures have no label file, and so no objects")
        splits[split] = _read_split(pictures[split], each, names, keypoints, hints.encoding)
    next(iter(splits.values())).faults.extend(_stray_labels(files, places, listed=bool(description)))
    classes = names or [str(number) for number in range(max(len(each.classes) for each in splits.values()))]
    return {split: replace(each, classes=classes) for split, each in splits.items()}


def _find_description(data: Path, encoding: str) -> _Description | None:
    paths = files_in(data, _DESCRIPTIONS) if data.is_dir() else [data]
    found = []
    for path in paths:
        if re.search(
            rb"(?m)^\W*(names|nc)\s*[:=]", path.read_bytes()[: 1 << 20].replace(b"\0", b"").replace(b"\r", b"\n")
        ):
            found.append(_read_description(path, encoding))
    require(found or data.is_dir(), f"{data} is not a YOLO description: it has no `names`")
    distinct = {repr((each.names, each.settings)) for each in found}
    require(
        len(distinct) < 2, f"{data} has several YOLO descriptions ({some(each.path.name for each in found)}); name one"
    )
    return found[0] if found else None


def _read_description(path: Path, encoding: str) -> _Description:
    import yaml

    text = read_text(path, encoding)
    try:
        if path.suffix.lower() == ".data":
            settings = dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)\s*$", text.replace("\r", "\n")))
        else:
            settings = dict(yaml.load(text, yaml.BaseLoader))  # all text, or the class `no` would be false
        names = settings.get("names") or []
        if isinstance(names, str):
            file = _place(path, names, None, {})
            require(file, f"{path} has its class names in {names}, which is not there")
            return _Description(path, read_names(file or path, encoding), settings)
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return _Description(path, numbered({int(number): name for number, name in pairs}), settings)
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise VmtError(f"{path} is not a YOLO description: {' '.join(str(error).split())}") from None


def _place(description: Path, name: str, root: Path | None, settings: dict[str, Any]) -> Path | None:
    """Roboflow writes a `../` too many, and CVAT a `data/` that is not in its archive."""
    folder, name = description.parent, name.replace("\\", "/")
    stated = root or folder / str(settings.get("path") or "").replace("\\", "/")
    homes = [stated] if stated.is_dir() else []
    homes += [] if root or (homes and stated.resolve() != folder.resolve()) else [folder]
    places = [home / form for home in homes for form in (name, name.removeprefix("../"), name.removeprefix("data/"))]
    found = list({place.resolve(): place for place in places if place.exists()}.values())
    if len(found) > 1 and "roboflow" in settings:
        return found[-1]
    require(len(found) < 2, f"{description}: {name} could be {some(found)}; write the path that you mean")
    return Path(os.path.normpath(found[0])) if found else None


def _stated_pictures(description: _Description, hints: Hints) -> dict[str, list[str]]:
    """Each split's, from folders, from files that list pictures, or from several of either."""
    found: dict[str, list[str]] = {}
    for key, value in description.settings.items():
        if key in _NO_SPLITS or not value or isinstance(value, dict):
            continue
        names = map(str, value if isinstance(value, list) else [value])
        if not (split := split_in_cell(key)):
            if any(name.endswith(".txt") for name in names):
                log.warning(f"{description.path}: left out {key!r}, which is not train, val or test")
            continue
        pictures = found.setdefault(split, [])
        for name in names:
            place = _place(description.path, name, hints.root, description.settings)
            require(place or not pictures, f"{description.path}: {name} is not there")
            if place and place.is_dir():
                pictures += walk(place)
            elif place:
                lines = [line.strip().replace("\\", "/") for line in read_lines(place, hints.encoding) if line.strip()]
                if not (place.parent / "data").is_dir():
                    lines = [line.removeprefix("data/") for line in lines]
                pictures += find_files({split: lines}, place, hints.root)[split] if lines else []
    return found


def _usual_pictures(folder: Path) -> dict[str, list[str]]:
    """From `images/SPLIT`, `SPLIT/images` or `SPLIT`; else everything is for training."""
    home = _images_in(folder)
    inside = picture_folders(home)
    parts = folders_by_split(inside)
    others = [each for each in inside if each not in parts.values()]
    if not parts or (others and parts.keys() == {"train"}):
        return {"train": list(walk(home))}
    if others:
        log.warning(f"left out {some(others)}, which are in no split")
    return {split: list(walk(_images_in(part))) for split, part in parts.items()}


def _images_in(folder: Path) -> Path:
    return next((folder / name for name in subfolders(folder) if name.lower() == "images"), folder)


def _label_file(root: Path, picture: str, disk: Disk) -> Path | None:
    """In `labels` where the picture is in `images`, as Ultralytics has it; else beside it."""
    beside = os.path.splitext(picture)[0] + ".txt"
    apart = re.sub(r"(?i)^(.*[/\\]|)images(?=[/\\])", r"\1labels", beside)
    below = os.path.join(root, "labels", os.path.relpath(beside, root))
    return next((Path(found) for name in (apart, beside, below) for found in disk.matches(name)), None)


def _stray_labels(used: list[Path], folders: dict[Path, None], listed: bool) -> list[str]:
    """Label files that belong to no picture, or to two."""
    seen, faults = set(), []
    for file in used:
        if file in seen and not listed:
            faults.append(f"{file} is the label file of two pictures")
        seen.add(file)
    others = [file for folder in folders for file in files_in(folder, ".txt") if file not in seen and holds_boxes(file)]
    return faults + [f"{file} has boxes, and belongs to no picture of any split" for file in others]


def _read_split(paths: list[str], files: list[Path | None], names: list[str], keypoints: int, encoding: str) -> Boxed:
    """A picture whose label file cannot be read is left out, as it would teach that its objects are none."""
    kept, values, faults = list[str](), array("d"), []
    for path, file in zip(paths, files, strict=True):
        try:
            lines = read_lines(file, encoding) if file else []
        except (UndecodableText, OSError) as error:
            faults.append(str(error))
            continue
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    label, *numbers = map(float, line.split())
                    if not (label.is_integer() and 0 <= label < (len(names) or 100_000)):
                        raise ValueError(f"there is no class {label:g}")
                    box = _box(numbers, keypoints)
                    values.extend((len(kept), label, *box, 0, (box[2] - box[0]) * (box[3] - box[1])))
            except ValueError as error:
                faults.append(f"{file}, line {number}: {error}")
        kept.append(path)
    return boxed_from(kept, names or [""] * (int(max(values[CLASS::8], default=-1)) + 1), values, faults)


def _box(numbers: list[float], keypoints: int) -> tuple[float, ...]:
    """A fifth number is a score or a track's id. A polygon, or an oriented box, counts as the box around it."""
    if keypoints and len(numbers) - keypoints not in (4, 5) and len(numbers) != 4:
        raise ValueError(f"by kpt_shape, a line needs a class, a box and {keypoints} numbers for its key points")
    if len(numbers) < 4:
        raise ValueError("a line needs a class, then centre x and y, width and height")
    polygon = len(numbers) > 5 and not keypoints
    if polygon and (len(numbers) % 2 or (len(numbers) % 3 == 1 and set(numbers[6::3]) <= {0, 1, 2} and 2 in numbers)):
        raise ValueError("this is no polygon; if it has key points, state their kpt_shape in a data.yaml")
    if max(numbers if polygon else numbers[:4]) > 2:
        raise ValueError("the numbers are pixels, where YOLO has shares of the picture")
    if polygon:
        x, y = numbers[::2], numbers[1::2]
        return checked_corners(min(x), min(y), max(x) - min(x), max(y) - min(y))
    return checked_corners(numbers[0] - numbers[2] / 2, numbers[1] - numbers[3] / 2, numbers[2], numbers[3])
