"""Finding what is wrong with a data set before training on it."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
from PIL import Image

from vmt.base.console import track
from vmt.base.errors import UnreadableFile
from vmt.base.threads import core_count, ordered_map
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.copies import identical_files
from vmt.data.io.images import read_image
from vmt.data.labelled import Labelled, match_classes
from vmt.data.strings import Strings

Finding = dict[str, Any]
_SIDE = 12
_SAME_PICTURE = 0.998  # correlation of thumbnails; saving again or shrinking leaves more than this
_BLOCK = 4096


def class_findings(splits: Mapping[str, Labelled | Boxed]) -> Iterator[Finding]:
    """Each class's count in each split, then the classes that a split lacks."""
    ids: list[str] = []
    names: list[str] = []
    counts: list[dict[str, int]] = []
    for split in sorted(splits, key=lambda name: name != "train"):
        data = splits[split]
        matches = match_classes(data.classes, ids, names)
        for class_id, name, count, found in zip(data.classes, data.names, data.counts(), matches, strict=True):
            if len(found) != 1:
                found = [len(ids)]
                ids, names, counts = [*ids, class_id], [*names, name], [*counts, dict.fromkeys(splits, 0)]
            counts[found[0]][split] += int(count)
    for class_id, name, count in zip(ids, names, counts, strict=True):
        yield {"kind": "class", "class": class_id, "name": name, "counts": count}
    for class_id, count in zip(ids, counts, strict=True):
        lacking = [each for each in count if not count[each] and any(count.values())]
        yield from ({"kind": "missing", "class": class_id, "split": each} for each in lacking)


def box_findings(splits: Mapping[str, Boxed]) -> Iterator[Finding]:
    """Annotations that cannot be used, and pictures whose shape is not the one that their boxes were drawn on."""

    def misfit(stated: tuple[str, tuple[float, float]]) -> str | None:
        path, (width, height) = stated
        try:
            image = read_image(path, at_least=1)
        except UnreadableFile:
            return None
        across, down = image.info.get("whole_size", image.size)
        if abs(width * down / (height * across) - 1) > 0.02:
            return f"{path} is {across} x {down} when upright, and its boxes are for {width:g} x {height:g}"
        return None

    sizes = {path: size for data in splits.values() for path, size in data.sizes.items()}
    faults = dict.fromkeys(fault for data in splits.values() for fault in data.faults)
    for fault in (*faults, *filter(None, ordered_map(misfit, sizes.items(), core_count()))):
        yield {"kind": "annotation", "error": fault}


def picture_findings(splits: Mapping[str, Labelled | Boxed | Captioned]) -> Iterator[Finding]:
    """Unreadable files, copies in two classes, then pictures that are in two splits, also if resized or saved again."""
    thumbnails = {}
    for split, data in splits.items():
        paths = data.inputs
        thumbnails[split] = np.zeros((len(paths), 3 * _SIDE**2), np.uint8)
        results = track(ordered_map(tiny_thumbnail, paths, core_count()), f"reading {split}", "pictures", len(paths))
        for index, result in enumerate(results):
            if isinstance(result, UnreadableFile):
                yield {"kind": "unreadable", "path": result.path, "error": result.cause}
            else:
                thumbnails[split][index] = result
        if isinstance(data, Labelled) and not data.multi_label:
            yield from _conflicts(data, thumbnails[split])
    for first, second in combinations(splits, 2):
        earlier, later = splits[first].inputs, splits[second].inputs
        alike = _look_alikes(thumbnails[first], thumbnails[second])
        copies = {index: earlier[twin] for index, twin in alike}
        for index, twin in sorted((copies | identical_files(earlier, later)).items()):
            yield {"kind": "copy", "splits": [first, second], "paths": [twin, later[index]]}


def _conflicts(data: Labelled, thumbnails: np.ndarray) -> Iterator[Finding]:
    first_with: dict[int, int] = {}
    for index, row in enumerate(thumbnails):
        pair = [first_with.setdefault(hash(row.tobytes()), index), index]
        if pair[0] != index:
            paths, classes = [data.inputs[at] for at in pair], [data.classes[data.labels[at, 0]] for at in pair]
            if classes[0] != classes[1] and identical_files(paths[:1], Strings(paths[1:])):
                yield {"kind": "conflict", "classes": classes, "paths": paths}


def tiny_thumbnail(path: str) -> np.ndarray | UnreadableFile:
    try:
        return np.asarray(read_image(path, at_least=96).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)).ravel()
    except UnreadableFile as error:
        return error


def standardized(thumbnails: np.ndarray) -> np.ndarray:
    """Rows whose dot products are the thumbnails' correlations."""
    # Each channel on its own, or two pictures of mostly one colour would correlate by that alone.
    planes = thumbnails.reshape(len(thumbnails), -1, 3).astype(np.float32)
    centred = (planes - planes.mean(1, keepdims=True)).reshape(len(thumbnails), -1)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1)


def _look_alikes(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, int]]:
    """(index into `second`, index into `first`)"""
    for start in range(0, len(second), _BLOCK):
        rows = standardized(second[start : start + _BLOCK])
        for other in range(0, len(first), _BLOCK):
            likeness = rows @ standardized(first[other : other + _BLOCK]).T
            for row in np.flatnonzero(likeness.max(1) > _SAME_PICTURE):
                twin = other + int(likeness[row].argmax())
                if np.abs(first[twin].astype(int) - second[start + row]).mean() < 8:
                    yield start + int(row), twin
