"""`find_splits`: the samples in a file or folder, read by the first format that recognises it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vmt.base.console import quiet
from vmt.base.errors import Unreachable, VmtError, require
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.formats.annotations.coco import read_coco
from vmt.data.formats.annotations.voc import read_voc
from vmt.data.formats.annotations.yolo import read_yolo
from vmt.data.formats.class_folders import loose_pictures
from vmt.data.formats.folders import no_labels, read_folder
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.formats.imagenet import KAGGLE_FOLDERS, read_flat_validation
from vmt.data.formats.inner_splits import divided
from vmt.data.formats.paths import refuse_shared_files
from vmt.data.formats.shards import read_shards, shards_in
from vmt.data.formats.split_names import split_named, to_evaluate
from vmt.data.formats.tables.reading import of_pictures, open_sheets, read_sheets
from vmt.data.formats.unread import unread_format
from vmt.data.io.remote import Url, located
from vmt.data.io.tables import TABLE_SUFFIXES
from vmt.data.io.text import UndecodableText, codec
from vmt.data.io.walk import files_in, holds, is_picture_name, subfolders
from vmt.data.labelled import Labelled

Kinds = Collection[type]
Reader = Callable[[Path, Hints, Kinds], dict[str, Any]]
"""Gives samples of one of the kinds by split, or nothing if it does not recognise the data."""

ANY_KIND = (Boxed, Labelled, Captioned)
_KIND_NAMES = {Labelled: "labels", Captioned: "captions", Boxed: "boxes"}
_NEEDED = {
    Labelled: "give a folder for each class, or a table of path and label",
    Captioned: "give a table, COCO's JSON, or pictures with .txt files beside them",
    Boxed: "give COCO's JSON, YOLO's images/ and labels/, or Pascal VOC",
}


def _imagenet(data: Path, hints: Hints, kinds: Kinds) -> dict[str, Any]:
    if Labelled not in kinds or not data.is_dir():
        return {}
    if inner := next(filter(Path.is_dir, (data / name for name in KAGGLE_FOLDERS)), None):
        return _recognise(inner, hints, [Labelled])
    return {"train": found} if (found := read_flat_validation(data)) else {}


def _table(data: Path, hints: Hints, kinds: Kinds) -> dict[str, Any]:
    if not data.is_file() or is_picture_name(data.name) or shards_in(data) or set(kinds) == {Boxed}:
        return {}
    return read_sheets(open_sheets([data], hints, partial(of_pictures, hints=hints, kinds=kinds)))


def _folder(data: Path, hints: Hints, kinds: Kinds) -> dict[str, Any]:
    def part(folder: Path) -> dict[str, Any]:
        nonlocal kinds
        found = _recognise(folder, hints, kinds)
        kinds = [type(each) for each in found.values()][:1] or kinds  # all splits are of the first one's kind
        return found

    return read_folder(data, hints, kinds, part) if data.is_dir() else {}


FORMATS: list[tuple[Reader, tuple[str, ...]]] = [
    (read_shards, ("shards",)),
    (_imagenet, ("folders",)),
    (read_coco, ("coco",)),
    (lambda data, hints, kinds: read_yolo(data, hints) if Boxed in kinds else {}, ("yolo",)),
    (lambda data, hints, kinds: read_voc(data, hints) if Boxed in kinds else {}, ("voc",)),
    (_table, ("table", "folders", "classes")),
    (_folder, ("table", "folders", "classes", "shards", "coco", "yolo", "voc")),
]
"""From the most particular to the least, each with the values of `--format` under which it is tried."""


def _recognise(data: Path, hints: Hints, kinds: Kinds) -> dict[str, Any]:
    if isinstance(data, Url):
        return read_shards(data, hints, kinds)
    if hints.format != "classes":
        data = _unwrapped(data)
    for read, names in FORMATS:
        if hints.format in (None, *names) and (found := read(data, hints, kinds)):
            return found
    return {}


def _unwrapped(data: Path) -> Path:
    """Unpacking an archive often leaves the data in a folder of its own, as in `VOCdevkit/VOC2012`.

    A lone folder with only pictures in it is no such wrapping: it is one class.
    """
    while data.is_dir() and len(names := subfolders(data)) == 1 and not (_described(data) or loose_pictures(data)):
        inner = data / names[0]
        if not (inner.name == data.absolute().name or _described(inner) or not loose_pictures(inner)):
            break
        data = inner
    return data


def _described(folder: Path) -> bool:
    """Whether it has files that could be a data set's tables or annotations."""
    files = files_in(folder, (*TABLE_SUFFIXES, ".yaml", ".yml", ".data", ".names", ".tar", ".xml"))
    return any(not path.name.lower().startswith(("readme", "license", "dataset_info")) for path in files)


def find_any(data: Path, kinds: Kinds, hints: Hints = NO_HINTS, val: Path | None = None) -> dict[str, Any]:
    """Samples of one of the kinds, by the names `train`, `val` and `test`. Data without splits is all `train`.

    `val` takes the place of the data's own validation split.
    """
    data = located(data)
    require(shards_in(data) or data.exists(), f"{data} does not exist")
    _ = codec(hints.encoding), hints.roles  # a wrong flag is refused whether or not this data needs it
    try:
        found = _recognise(data, hints, kinds)
    except VmtError as error:
        clear = isinstance(error, Unreachable) or (isinstance(error, UndecodableText) and data.is_dir())
        raise error if clear or not (cause := _why_not(data, hints, kinds)) else VmtError(cause) from None
    if not found:
        raise VmtError(_why_not(data, hints, kinds) or _nothing_in(data, hints, kinds))
    if len(found) == 1:
        ((split, samples),) = found.items()
        named = split_named(data.name) and (split == "test" or not data.is_dir())
        if named or "split" in hints.roles or hints.format == "classes":
            found = {"train": samples}
        elif split != "test":  # a lone validation split is all that there is to train on
            found = divided(samples, _unwrapped(data), hints.encoding)
    if val:
        kind = type(next(iter(found.values())))
        found["val"] = read_split(val, kind, hints if hints.format == "classes" else replace(hints, format=None))
        if hints.root and "train" in found and val != data:
            refuse_shared_files(found["train"].inputs, found["val"].inputs, val)
    return found


def find_splits[S: (Labelled, Captioned, Boxed)](
    data: Path, kind: type[S], hints: Hints = NO_HINTS, val: Path | None = None
) -> dict[str, S]:
    return find_any(data, [kind], hints, val)


def read_split[S: (Labelled, Captioned, Boxed)](data: Path, kind: type[S], hints: Hints = NO_HINTS) -> S:
    """The split to evaluate on."""
    return to_evaluate(find_splits(data, kind, hints), data)


def _why_not(data: Path, hints: Hints, kinds: Kinds) -> str | None:
    """That the data is in a format that vmt does not read, or has boxes where something else is needed."""
    if Boxed not in kinds:
        with suppress(VmtError), quiet():
            if _recognise(data, hints, [Boxed]):
                wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
                return f"{data} has boxes, which are for a detector, and no {wanted} for whole pictures"
    return None if hints.roles or isinstance(data, Url) else unread_format(data)


def _nothing_in(data: Path, hints: Hints, kinds: Kinds) -> str:
    if shards_in(data):
        return f"{data} has no pictures with a .cls or .txt file, or with a label or caption in their .json"
    if data.is_dir() and not holds(data):
        return f"{data} holds no pictures"
    if hints.format not in (None, "folders", "classes"):
        return f"{data} is not in the format {hints.format!r}"
    if Labelled in kinds and data.is_dir():
        return str(no_labels(data))
    kind = next(iter(kinds))
    return f"{data} has no {' or '.join(map(_KIND_NAMES.__getitem__, kinds))}: {_NEEDED[kind]}"
