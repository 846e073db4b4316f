"""Holding pictures out for validation, and finding those that are on both sides."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.batches import Data, Source
from vmt.data.labelled import Labelled
from vmt.data.layouts import find_splits, read_labelled
from vmt.data.strings import Strings

MOST_HELD_OUT = 10_000


@dataclass(frozen=True)
class Splits:
    train: Labelled
    val: Labelled
    held_out: bool = False
    """Whether vmt chose the validation pictures, and so must record which."""

    @property
    def multi_label(self) -> bool:
        return self.train.multi_label or self.val.multi_label

    def summary(self, unit: str) -> str:
        return (
            f"{len(self.train.classes):,} classes; {len(self.train):,} {unit} to train on, "
            f"{len(self.val):,} {'held out ' * self.held_out}to validate on"
        )

    def as_data(self, train: Source, val: Source, batch_size: int) -> Data:
        val.names = self.val.inputs
        return Data(train, val, batch_size, _facts(self), self.val.inputs if self.held_out else None)


class _Pictured(Protocol):
    @property
    def paths(self) -> Strings: ...

    def take(self, indices: np.ndarray) -> Self: ...

    def digest(self) -> str: ...


P = TypeVar("P", bound=_Pictured)


@dataclass(frozen=True)
class Pair(Generic[P]):
    """Training and validation pictures, with whatever goes with them."""

    train: P
    val: P
    held_out: bool

    def summary(self) -> str:
        held = "held out " * self.held_out
        return f"{len(self.train.paths):,} pictures to train on, {len(self.val.paths):,} {held}to validate on"

    def as_data(self, train: Source, val: Source, batch_size: int) -> Data:
        return Data(train, val, batch_size, _facts(self), self.val.paths if self.held_out else None)


def _facts(splits: Splits | Pair[P]) -> dict[str, str]:
    return {"training data": splits.train.digest(), "validation data": splits.val.digest()}


def with_validation(train: P, val: P | None, seed: int) -> Pair[P]:
    """Without `val`, a tenth of the pictures is held out."""
    if val is None:
        kept, held = hold_out(train.paths, np.zeros(len(train.paths), int), seed, share=0.1)
        pair = Pair(train.take(kept), train.take(held), held_out=True)
    else:
        report_copies(train.paths, val.paths)
        pair = Pair(train, val, held_out=False)
    require(len(pair.train.paths) > 1 and len(pair.val.paths), "too few different pictures to train and validate on")
    return pair


def labelled_splits(data: Path, val: Path | None, seed: int) -> Splits:
    """Training and validation pictures with the same classes. With no validation set, some are held out."""
    found = find_splits(data)
    require("train" in found, f"{data} has no training split")
    train = found["train"]
    require(len(train.classes) > 1, f"{data} has only the class {train.classes[0]!r}; training needs two")
    given = read_labelled(val) if val else found.get("val")
    if given is None:
        kept, held = hold_out(train.inputs, train.rarest_labels(), seed)
        require(len(held), f"{data} has too few different pictures to hold any out; add more, or give --val")
        return Splits(train.take(kept), train.take(held), held_out=True)
    report_copies(train.inputs, given.inputs)
    return Splits(train, given.matched_to(train.classes, train.names, "the training data"))


def stratified_share(strata: np.ndarray, seed: int, share: float) -> np.ndarray:
    """A mask over the samples. A stratum of two or more has some inside it and some outside."""
    share = min(share, MOST_HELD_OUT / len(strata))
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    chosen = np.zeros(len(strata), bool)
    for members in np.split(order, np.cumsum(np.bincount(strata))[:-1]):
        if len(members) > 1:
            chosen[members[: max(1, round(share * len(members)))]] = True
    return chosen


def hold_out(paths: Strings, strata: np.ndarray, seed: int, share: float = 0.2) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train and to validate on. No file's copy is on the other side."""
    held = stratified_share(strata, seed, share)
    candidates = np.flatnonzero(held)
    copies = identical_files(paths.take(np.flatnonzero(~held)), paths.take(candidates))
    held[candidates[list(copies)]] = False
    if copies:
        log.warning(f"kept out of validation, as they have copies: {some(copies.values(), 3)}")
    return np.flatnonzero(~held), np.flatnonzero(held)


def report_copies(train: Strings, val: Strings) -> None:
    if copies := identical_files(train, val):
        pairs = (f"{val[index]} = {twin}" for index, twin in copies.items())
        log.warning(f"validation scores will be too high, as copies are in both splits: {some(pairs, 3)}")


def identical_files(first: Iterable[str], second: Strings) -> dict[int, str]:
    """For each index into `second` whose bytes are in `first` too, that file of `first`."""

    def size(path: str) -> int:
        return os.path.getsize(path) if os.path.isfile(path) else 0

    def digest(path: str, length: int = -1) -> bytes | str:
        try:
            with open(path, "rb") as file:
                return hashlib.sha256(file.read(length)).digest()
        except OSError:
            return path  # whoever reads it as a picture will report it

    starts: dict[int, dict[bytes | str, list[int]]] = {}
    for index, path in enumerate(second):
        if length := size(path):
            starts.setdefault(length, {}).setdefault(digest(path, 4096), []).append(index)
    copies: dict[int, str] = {}
    whole: dict[bytes | str, list[int]] = {}
    for path in first:
        if (alike := starts.get(size(path))) and (start := digest(path, 4096)) in alike:
            while alike[start]:  # each file is read whole at most once
                index = alike[start].pop()
                whole.setdefault(digest(second[index]), []).append(index)
            copies |= dict.fromkeys(whole.pop(digest(path), []), path)
    return copies
