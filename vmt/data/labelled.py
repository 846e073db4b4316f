"""Pictures or texts with labels, and the matching of their classes to a model's."""

import hashlib
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.imagenet import class_name
from vmt.data.strings import Strings

_INVISIBLE = str.maketrans("", "", "\0\u200b\ufeff")


@dataclass(frozen=True)
class Labelled:
    inputs: Strings
    """Paths of pictures, or texts."""
    classes: list[str]
    """Class ids: folder names, or a table's labels."""
    labels: np.ndarray
    """(pictures, most labels of one picture): indices into `classes`, padded with -1."""

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """From (input, class id), where "" is no label. An input that comes again has several."""
        classes: dict[str, int] = {}
        hashes, numbers = array("q"), array("i")

        def paths() -> Iterator[str]:
            for path, label in pairs:
                hashes.append(hash(path))  # a dictionary of a million paths would take 200 MB
                numbers.append(classes.setdefault(label, len(classes)))
                yield path

        rows = Strings(paths())
        composed = list(map(tidy_label, classes))
        ids = sorted(set(composed) - {""})
        spellings = Counter(map(_looks, ids))
        if alike := [repr(label) for label in ids if spellings[_looks(label)] > 1]:
            log.warning(f"these labels are typed alike, and count as different classes: {some(alike, 6)}")
        rank = {"": -1} | {label: index for index, label in enumerate(ids)}
        labels = np.array([rank[label] for label in composed], np.int32)[np.asarray(numbers)]
        if (np.diff(np.sort(hashes)) != 0).all():
            return cls(rows, ids, labels[:, None])._widened()
        _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
        row, label = np.unique(np.stack((first[group], labels)), axis=1)
        kept, start, picture = np.unique(row, return_index=True, return_inverse=True)
        slot = np.arange(len(row)) - start[picture]
        table = np.full((len(kept), slot.max() + 1), -1, np.int32)
        table[picture, slot] = label
        return cls(rows.take(kept), ids, table)._widened()

    def _widened(self) -> Self:
        """Where a sample may have no label, each label is a question of its own, as with several."""
        if self.multi_label or (self.labels >= 0).all():
            return self
        return replace(self, labels=np.pad(self.labels, ((0, 0), (0, 1)), constant_values=-1))

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def multi_label(self) -> bool:
        return self.labels.shape[1] > 1

    @property
    def names(self) -> list[str]:
        return [class_name(class_id) for class_id in self.classes]

    def counts(self) -> np.ndarray:
        """The pictures in each class."""
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))

    def rarest_labels(self) -> np.ndarray:
        """For each sample, its label that has the fewest samples. Those with none get the number of classes."""
        sizes = np.append(self.counts(), len(self) + 1)[self.labels]
        return self.labels[np.arange(len(self)), sizes.argmin(1)] % (len(self.classes) + 1)

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, inputs=self.inputs.take(indices), labels=self.labels[indices])

    def followed_by(self, other: Self) -> Self:
        """`other` is another part of the same data."""
        inputs = Strings(chain(self.inputs, other.inputs))
        return replace(self, inputs=inputs, labels=np.concatenate((self.labels, other.labels)))

    def digest(self) -> str:
        content = hashlib.sha256(f"{self.inputs.digest()} {self.classes}".encode(errors="replace"))
        content.update(np.ascontiguousarray(self.labels).data)
        return content.hexdigest()[:16]

    def matched_to(self, ids: Sequence[str], names: Sequence[str], owner: str) -> Self:
        """The same pictures, numbered by `owner`'s classes."""
        numbers = class_numbers(self.classes, self.counts(), ids, names, owner)
        return replace(self, classes=list(ids), labels=np.array([*numbers, -1], np.int32)[self.labels])


def class_numbers(
    classes: Sequence[str], counts: np.ndarray, ids: Sequence[str], names: Sequence[str], owner: str
) -> list[int]:
    """Each class's place among `owner`'s. One that has no samples may have none, and gets -1."""
    found, used = match_classes(classes, ids, names), np.flatnonzero(counts).tolist()
    unknown = [repr(classes[index]) for index in used if not found[index]]
    require(not unknown, f"{owner} has no class {some(unknown)}; its classes are {some(ids)}")
    for index in used:
        choices = some(ids[match] for match in found[index])
        require(len(found[index]) == 1, f"class {classes[index]!r} is ambiguous in {owner}; use one of {choices}")
    return [matches[0] if matches else -1 for matches in found]


def tidy_label(label: str) -> str:
    """One form for what looks the same: macOS stores accents apart, and pasted text has invisible spaces."""
    return " ".join(unicodedata.normalize("NFC", label).translate(_INVISIBLE).split())


def _looks(label: str) -> str:
    """The same for `Cat` and `cat.`, and for `1` and `1.0`."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".")


def match_classes(wanted: Sequence[str], ids: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each wanted class, the indices that it matches: by id, else by name, else by a synonym."""

    def plain(text: str) -> str:
        return tidy_label(text.replace("_", " ")).casefold()

    by_id = {class_id: [index] for index, class_id in enumerate(ids)}
    by_name, by_synonym = defaultdict(list), defaultdict(list)
    for index, (class_id, name) in enumerate(zip(ids, names, strict=True)):
        for key in {plain(class_id), plain(name)}:
            by_name[key].append(index)
        for key in set(map(plain, name.split(","))):
            by_synonym[key].append(index)

    def matches(label: str) -> list[int]:
        keys = plain(label), plain(class_name(label))
        return by_id.get(label) or by_name[keys[0]] or by_name[keys[1]] or by_synonym[keys[0]]

    return [matches(label) for label in wanted]
