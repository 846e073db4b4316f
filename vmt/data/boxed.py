"""Pictures with boxes around their objects."""

import hashlib
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from vmt.base.errors import UnreadableFile
from vmt.data.io.images import read_image
from vmt.data.labelled import class_numbers
from vmt.data.strings import Strings

PICTURE, CLASS, BOX, CROWD, AREA = 0, 1, slice(2, 6), 6, 7


@dataclass(frozen=True)
class Boxed:
    paths: Strings
    classes: list[str]
    """Their names."""
    objects: np.ndarray
    """(objects, 8), sorted by picture. Corners and areas are shares of the picture, and may pass its edge."""
    faults: list[str] = field(default_factory=list)
    """Annotations that were left out, and why."""
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The widths and heights that the annotations state, by path."""

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def names(self) -> list[str]:
        return self.classes

    @property
    def inputs(self) -> Strings:
        return self.paths

    def of(self, picture: int) -> np.ndarray:
        start, end = self.objects[:, PICTURE].searchsorted([picture, picture + 1])
        return self.objects[start:end]

    def take(self, indices: np.ndarray) -> Self:
        """`indices` must rise."""
        kept = self.objects[np.isin(self.objects[:, PICTURE], indices)]
        kept[:, PICTURE] = indices.searchsorted(kept[:, PICTURE])
        return replace(self, paths=self.paths.take(indices), objects=np.asfortranarray(kept))

    def counts(self) -> np.ndarray:
        return np.bincount(self.objects[:, CLASS].astype(int), minlength=len(self.classes))

    def matched_to(self, names: Sequence[str], owner: str) -> Self:
        """The same objects, numbered by `owner`'s classes, which are matched by name."""
        found = np.array(class_numbers(self.classes, self.counts(), names, names, owner), int)
        objects = self.objects.copy("F")
        objects[:, CLASS] = found[objects[:, CLASS].astype(int)]
        return replace(self, classes=list(names), objects=objects)

    def digest(self) -> str:
        content = f"{self.paths.digest()} {self.classes}".encode(errors="replace") + self.objects.tobytes()
        return hashlib.sha256(content).hexdigest()[:16]


def boxed_from(paths: list[str], classes: list[str], values: array, faults: list[str], **more: Any) -> Boxed:
    objects = np.asarray(values).reshape(-1, 8)
    ordered = np.asfortranarray(objects[objects[:, PICTURE].argsort(kind="stable")])
    return Boxed(Strings(paths), classes, ordered, faults, **more)


def checked_corners(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    if not (math.isfinite(left + top + width + height) and width > 0 and height > 0):
        raise ValueError("the box has no area")
    if left >= 1 or top >= 1 or left + width <= 0 or top + height <= 0:
        raise ValueError("the box lies outside the picture")
    return left, top, left + width, top + height


def size_of(path: str, width: Any, height: Any) -> tuple[float, float]:
    """The size that annotations state for a picture or, if they state none, its own."""
    if float(width or 0) and float(height or 0):
        return float(width), float(height)
    try:
        image = read_image(path, at_least=1)
    except UnreadableFile:  # whoever reads it as a picture will report it
        return math.inf, math.inf
    return image.info.get("whole_size", image.size)
