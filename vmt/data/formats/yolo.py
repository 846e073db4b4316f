"""Boxes in YOLO's text files."""

import os
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmt.base.errors import VmtError, require, some
from vmt.data.boxed import CLASS, Boxed, boxed_from, checked_corners
from vmt.data.formats.paths import PathResolver
from vmt.data.formats.split_names import SPLITS, split_named
from vmt.data.io.text import open_text, read_lines
from vmt.data.io.walk import subfolders, walk
from vmt.data.labelled import tidy_label

_IN_PIXELS = "the numbers are pixels, where YOLO has shares of the picture"


def yolo_splits(folder: Path, description: Path | None = None) -> dict[str, Boxed]:
    """Where its YAML file says; else `images/SPLIT`, `SPLIT/images` or `images`, or labels beside the pictures."""
    description, settings = _description(folder, description)
    names = settings.get("names") or _listed_names(folder)
    outer = {name: folder / name / "images" for name in subfolders(folder)}
    inner = {name: folder / "images" / name for name in subfolders(folder / "images")} if "images" in outer else {}
    parts = {split: path for name, path in (inner or outer).items() if (split := split_named(name)) and path.is_dir()}
    if not (names or (folder / "labels").is_dir() or any((path.parent / "labels").is_dir() for path in parts.values())):
        return {}
    stated = {SPLITS[key]: _pictures_at(folder, settings, key) for key in SPLITS if settings.get(key)}
    lost = [split for split, paths in stated.items() if not paths and split != "test" and split not in parts]
    require(not (lost and any(stated.values())), f"{description} gives a path for {some(lost)} that has no pictures")
    pictures = {split: stated.get(split) or list(walk(path)) for split, path in parts.items()}
    pictures |= {split: paths for split, paths in stated.items() if paths}
    splits = {
        split: _read_yolo(folder, paths, names) for split, paths in (pictures or {"train": list(walk(folder))}).items()
    }
    classes = names or [str(number) for number in range(max(len(each.classes) for each in splits.values()))]
    # Beside the pictures, text files with no box in them may be captions.
    boxed = any(
        len(each.objects) or any(fault.endswith(_IN_PIXELS) for fault in each.faults) for each in splits.values()
    )
    return {split: replace(each, classes=classes) for split, each in splits.items()} if boxed else {}


def _description(folder: Path, given: Path | None) -> tuple[Path | None, dict[str, Any]]:
    """The YAML file that names the classes, and its content, with `names` as a list."""
    import yaml

    for path in [given] if given else sorted((*folder.glob("*.yaml"), *folder.glob("*.yml"))):
        try:
            with open_text(path) as file:
                content = yaml.load(file, yaml.BaseLoader)  # all text, or the class `no` would be false
            names = content.get("names") if isinstance(content, dict) else None
            if isinstance(names, dict):
                numbered = {int(number): name for number, name in names.items()}
                names = [numbered.get(number, number) for number in range(max(numbered) + 1)]
        except (yaml.YAMLError, ValueError) as error:
            raise VmtError(f"{path} is not a YOLO description: {' '.join(str(error).split())}") from None
        if isinstance(names, list):
            return path, content | {"names": [tidy_label(str(name)) for name in names]}
    return None, {}


def _listed_names(folder: Path) -> list[str]:
    listed = [folder / name for name in ("classes.txt", "labels/classes.txt", "obj.names") if (folder / name).is_file()]
    return [tidy_label(line) for line in read_lines(listed[0]) if line.strip()] if listed else []


def _pictures_at(folder: Path, settings: dict[str, Any], split: str) -> list[str]:
    """From a folder, a file that lists pictures, or several of either. Roboflow writes a `../` too many."""
    root = folder / str(settings.get("path", "")).replace("\\", "/")
    found: list[str] = []
    for each in settings[split] if isinstance(settings[split], list) else [settings[split]]:
        name = str(each).replace("\\", "/")
        place = next(filter(Path.exists, (folder / name.removeprefix("../"), root / name, folder / name)), None)
        if place and place.is_file():
            found += map(PathResolver(place), filter(None, map(str.strip, read_lines(place))))
        elif place:
            found += walk(place)
    return found


def _read_yolo(root: Path, paths: list[str], names: list[str]) -> Boxed:
    """A picture without a label file has no objects. A polygon counts as the box around it."""
    values, faults = array("d"), []
    for picture, path in enumerate(paths):
        for place, line in _yolo_lines(root, path):
            try:
                label, *numbers = map(float, line.split())
                if not (label.is_integer() and 0 <= label < (len(names) or 100_000)):
                    raise ValueError(f"there is no class {label:g}")
                box = _yolo_box(numbers)
                values.extend((picture, label, *box, 0, (box[2] - box[0]) * (box[3] - box[1])))
            except ValueError as error:
                faults.append(f"{place}: {error}")
    count = int(max(values[CLASS::8], default=-1)) + 1
    return boxed_from(paths, names or [""] * count, values, faults)


def _yolo_lines(root: Path, picture: str) -> Iterator[tuple[str, str]]:
    inside = Path(os.path.relpath(picture, root)).with_suffix(".txt")
    apart = root.joinpath(*("labels" if part == "images" else part for part in inside.parts))
    if file := next((path for path in (apart, root / inside, root / "labels" / inside) if path.is_file()), None):
        yield from ((f"{file}, line {at}", line) for at, line in enumerate(read_lines(file), 1) if line.strip())


def _yolo_box(numbers: list[float]) -> tuple[float, ...]:
    if len(numbers) < 4 or (len(numbers) > 5 and len(numbers) % 2):
        raise ValueError("a line needs a class, then centre x and y, width and height")
    if max(numbers) > 2:
        raise ValueError(_IN_PIXELS)
    if len(numbers) > 5:
        x, y = numbers[::2], numbers[1::2]
        return checked_corners(min(x), min(y), max(x) - min(x), max(y) - min(y))
    return checked_corners(numbers[0] - numbers[2] / 2, numbers[1] - numbers[3] / 2, numbers[2], numbers[3])
