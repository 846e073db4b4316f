"""Boxes in Pascal VOC's XML: a file for each picture, in `Annotations` or beside it."""

import os
from array import array
from pathlib import Path
from xml.etree import ElementTree

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.boxed import Boxed, boxed_from, checked_corners, size_of
from vmt.data.formats.class_folders import picture_folders
from vmt.data.formats.hints import Hints
from vmt.data.formats.paths import Disk
from vmt.data.formats.sidecars import PICTURES_PROBED, sidecar
from vmt.data.formats.split_names import PICTURE_WORDS, folders_by_split, split_lists
from vmt.data.io.text import read_lines, read_text
from vmt.data.io.walk import files_below, first_pictures, subfolders, walk
from vmt.data.labelled import tidy_label


def read_voc(data: Path, hints: Hints) -> dict[str, Boxed]:
    if not data.is_dir():
        return {}
    folders, disk = {name.lower(): data / name for name in subfolders(data)}, Disk()
    notes = next((folders[name] for name in ("annotations", "annotation", "labels", "xmls") if name in folders), None)
    probed = (sidecar(picture, ".xml", disk) for picture in first_pictures(data, PICTURES_PROBED))
    if notes and _is_voc(next(iter(_xml_files(notes).values()), None)):
        homes = [hints.root] if hints.root else [path for name, path in folders.items() if name in PICTURE_WORDS]
        require(len(homes) == 1, f"{data} has Pascal VOC's XML files; give the folder of their pictures with --root")
    elif _is_voc(next(filter(None, probed), None)) and not folders_by_split(picture_folders(data)):
        notes, homes = data, [data]
    else:
        return {}
    files, pictures = _xml_files(notes), dict[str, list[str]]()
    for path in walk(homes[0]):
        pictures.setdefault(_key(path, homes[0]), []).append(path)
    if bare := [paths[0] for key, paths in pictures.items() if key not in files]:
        log.warning(f"left out, as they have no XML file: {some(bare, 3)}")
    keys = _listed(data, hints.encoding) or _by_folder(list(files))
    if unlisted := files.keys() - {key for each in keys.values() for key in each}:
        log.warning(f"left out, as they are in no split: {some(sorted(files[key] for key in unlisted), 3)}")
    read = {split: _read_split(each, files, pictures, hints.encoding) for split, each in keys.items()}
    classes = sorted({name for each in read.values() for name in each.classes})
    return {split: each.matched_to(classes, str(data)) for split, each in read.items()}


def _is_voc(path: Path | None) -> bool:
    if path is None:
        return False
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")
    return b"<annotation>" in start or b"<annotation " in start


def _key(path: str, folder: Path) -> str:
    """A file goes with the picture of its own name. The name inside it is often out of date."""
    return os.path.splitext(os.path.relpath(path, folder))[0].replace(os.sep, "/")


def _xml_files(folder: Path) -> dict[str, Path]:
    return {_key(path, folder): Path(path) for path in files_below(folder) if path.lower().endswith(".xml")}


def _listed(data: Path, encoding: str) -> dict[str, list[str]]:
    main = data / "ImageSets" / "Main"
    lists = split_lists(main) if main.is_dir() else {}
    return {split: [it.strip() for it in read_lines(path, encoding) if it.strip()] for split, path in lists.items()}


def _by_folder(keys: list[str]) -> dict[str, list[str]]:
    parts = folders_by_split({Path(key.partition("/")[0]) for key in keys if "/" in key})
    return {split: [key for key in keys if key.startswith(f"{part}/")] for split, part in parts.items()} or {
        "train": keys
    }


def _read_split(keys: list[str], files: dict[str, Path], pictures: dict[str, list[str]], encoding: str) -> Boxed:
    """Objects that are marked `difficult` count as crowd regions do: neither for a detector nor against it."""
    sizes: dict[str, tuple[float, float]] = {}
    classes: dict[str, int] = {}
    values, faults = array("d"), []
    for key in dict.fromkeys(keys):
        if key not in files or len(pictures.get(key, ())) != 1:
            count = "several pictures" if len(pictures.get(key, ())) > 1 else "no picture"
            faults.append(f"{files[key]} has {count} of its name" if key in files else f"{key} has no XML file")
            continue
        (path,), file = pictures[key], files[key]
        try:
            root = ElementTree.fromstring(read_text(file, encoding).lstrip())
            across, down = sizes[path] = size_of(path, root.findtext("size/width"), root.findtext("size/height"))
        except (ElementTree.ParseError, ValueError, OSError) as error:
            faults.append(f"{file}: {error}")
            continue
        for number, found in enumerate(root.findall("object"), 1):
            try:
                name = tidy_label(found.findtext("name") or "")
                corners = [found.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
                if not (name and all(corners)):
                    raise ValueError("it needs a name and a bndbox")
                left, top, right, bottom = (float(each or 0) for each in corners)
                box = checked_corners(left / across, top / down, (right - left) / across, (bottom - top) / down)
                difficult = (found.findtext("difficult") or "").strip().lower() in ("1", "true")
                area = (box[2] - box[0]) * (box[3] - box[1])
                values.extend((len(sizes) - 1, classes.setdefault(name, len(classes)), *box, difficult, area))
            except ValueError as error:
                faults.append(f"{file}, object {number}: {error}")
    return boxed_from(list(sizes), list(classes), values, faults, sizes=sizes)
