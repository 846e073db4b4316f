"""Boxes and captions in COCO's JSON, and captions in Karpathy's. A file is known by its content."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vmt.base.console import log
from vmt.base.errors import VmtError, require, some
from vmt.data.boxed import Boxed, boxed_from, checked_corners, size_of
from vmt.data.captioned import Captioned, collect_captions
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import find_files, refuse_shared_files
from vmt.data.formats.split_names import split_in_cell, split_named
from vmt.data.io.text import load_json
from vmt.data.io.walk import files_in, subfolders
from vmt.data.labelled import tidy_label
from vmt.data.strings import Strings

_USUAL_NAMES = {Boxed: "instances", Captioned: "captions"}


def read_coco(data: Path, hints: Hints, kinds: Collection[type]) -> dict[str, Any]:
    """One file; or those in a folder or in its `annotations`, which must then be named after their splits."""
    files = [data] if data.suffix.lower() == ".json" else []
    if data.is_dir():
        folders = [data, *(data / name for name in subfolders(data) if name.lower() in ("annotations", "annotation"))]
        files = [path for folder in folders for path in files_in(folder, ".json")]
    files, contents = list(filter(_lists_images, files)), dict[Path, Any]()
    for kind in filter(kinds.__contains__, _USUAL_NAMES):
        # COCO's own folder also has large files of key points and of stuff.
        for path in [path for path in files if path.name.startswith(_USUAL_NAMES[kind])] or files:
            contents[path] = contents.get(path) or load_json(path, hints.encoding)
        fitting = [path for path, content in contents.items() if _kind_of(content) is kind]
        found: dict[str, Any] = {}
        for path in fitting:
            with _naming(path):
                inner = _read(path, contents.pop(path), kind, hints)
            named = {split_named(path.stem) or "train": inner["train"]} if len(fitting) > 1 and "train" in inner else {}
            splits = named if len(inner) == 1 and named else inner
            require(not splits.keys() & found, f"{data} has several files for one split ({some(fitting)}); name one")
            found |= splits
        if found.keys() >= {"train", "val"}:
            refuse_shared_files(found["train"].paths, found["val"].paths, data)
        if found:
            return found
    return {}


def _lists_images(path: Path) -> bool:
    """Whether it is a JSON object with the key `images`. Keys are ASCII, so the bytes tell in any encoding."""
    with path.open("rb") as file:
        blocks = (block.replace(b"\0", b"") for block in iter(lambda: file.read(1 << 20), b""))
        seen = next(blocks, b"")
        if not seen.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{"):
            return False
        while b'"images"' not in seen and (block := next(blocks, None)):
            seen = seen[-8:] + block
    return b'"images"' in seen


def _kind_of(content: Any) -> type | None:
    images, notes = content.get("images"), content.get("annotations") or [{}]
    if not (isinstance(images, list) and images and isinstance(images[0], dict) and isinstance(notes, list)):
        return None
    if "sentences" in images[0] or (isinstance(notes[0], dict) and "caption" in notes[0]):
        return Captioned
    return Boxed if content.get("categories") else None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise VmtError(f"{path} is not in COCO's format: {cause}") from None


def _read(path: Path, content: dict[str, Any], kind: type, hints: Hints) -> dict[str, Any]:
    images = content["images"]
    if "sentences" in images[0]:
        return _karpathy(path, images, hints)
    (paths,) = find_files({split_named(path.stem) or "": (it["file_name"] for it in images)}, path, hints.root).values()
    numbers = {str(each["id"]): number for number, each in enumerate(images)}
    require(len(numbers) == len(paths), f"{path} gives two pictures the same id")
    if again := [name for name, count in Counter(paths).items() if count > 1]:
        log.warning(f"{path} lists a picture more than once: {some(again, 3)}")
    return {"train": (_boxes if kind is Boxed else _captions)(path, content, paths, numbers)}


def _karpathy(path: Path, images: list[dict[str, Any]], hints: Hints) -> dict[str, Any]:
    entries: dict[str, list[dict[str, Any]]] = {}
    for entry in images:
        split = split_in_cell(entry.get("split", "train"))
        require(split, f"{path}: {entry['filename']} is in the unknown split {entry.get('split')!r}")
        entries.setdefault(split or "", []).append(entry)
    names = {
        split: ("/".join(filter(None, (entry.get("filepath"), entry["filename"]))) for entry in each)
        for split, each in entries.items()
    }

    def rows(split: str, paths: Strings) -> Iterator[tuple[str, str, str]]:
        for entry, picture in zip(entries[split], paths, strict=True):
            texts = [each.get("raw") or " ".join(each.get("tokens", ())) for each in entry["sentences"]]
            yield from ((picture, picture, text) for text in texts or [""])

    found = find_files(names, path, hints.root)
    return {split: collect_captions(rows(split, paths), path) for split, paths in found.items()}


def _captions(path: Path, content: dict[str, Any], paths: Strings, numbers: dict[str, int]) -> Captioned:
    def rows() -> Iterator[tuple[str, str, str]]:
        bare = set(numbers.values())
        for count, note in enumerate(content["annotations"]):
            picture, caption = numbers.get(str(note["image_id"]), -1), note.get("caption")
            bare.discard(picture)
            for text in caption if isinstance(caption, list) else ["" if caption is None else caption]:
                yield f"{path}, annotation {note.get('id', count)}", paths[picture] if picture >= 0 else "", str(text)
        yield from ((paths[picture], paths[picture], "") for picture in sorted(bare))

    return collect_captions(rows(), path)


def _boxes(path: Path, content: dict[str, Any], paths: Strings, numbers: dict[str, int]) -> Boxed:
    names = {str(each["id"]): tidy_label(str(each["name"] or each["id"])) for each in content["categories"]}
    require(len(names) == len(content["categories"]), f"{path} gives two categories the same id")
    classes = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
    sizes = [
        size_of(it, each.get("width"), each.get("height")) for each, it in zip(content["images"], paths, strict=True)
    ]
    values, faults, used, largest = array("d"), [], set(), 0.0
    for count, note in enumerate(content.get("annotations") or ()):
        try:
            picture, name = numbers[str(note["image_id"])], names[str(note["category_id"])]
            (x, y, width, height), (across, down) = map(float, note["bbox"]), sizes[picture]
            left, top, wide, high = _around(x, y, width, height, (note.get("attributes") or {}).get("rotation") or 0)
            box = checked_corners(left / across, top / down, wide / across, high / down)
            area = float(note.get("area") or width * height) / (across * down)
            values.extend((picture, classes[name], *box, int(note.get("iscrowd") or 0), area))
            used.add(str(note["category_id"]))
            largest = max(largest, x, y, width, height)
        except KeyError as error:
            faults.append(f"{path}, annotation {note.get('id', count)}: {error} is missing or not defined")
        except (TypeError, ValueError, AttributeError) as error:
            faults.append(f"{path}, annotation {note.get('id', count)}: {error}")
    require(not 0 < largest <= 1, f"{path} gives its boxes as shares of the picture, where COCO has pixels")
    if merged := [repr(name) for name, count in Counter(map(names.get, used)).items() if count > 1]:
        log.warning(f"{path}: categories of one name count as one class: {some(merged)}")
    return boxed_from(list(paths), list(classes), values, faults, sizes=dict(zip(paths, sizes, strict=True)))


def _around(x: float, y: float, width: float, height: float, degrees: float) -> tuple[float, float, float, float]:
    """CVAT stores a rotated box upright, with its angle. This is the upright box around it."""
    if not degrees:
        return x, y, width, height
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wide, high = width * cosine + height * sine, width * sine + height * cosine
    return x + (width - wide) / 2, y + (height - high) / 2, wide, high
