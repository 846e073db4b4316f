"""Training and validation samples, and holding some out where none are given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.data.batches import Data, Source
from vmt.data.copies import identical_files, report_copies
from vmt.data.formats.corpora import find_labelled_texts, read_labelled_texts
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.formats.recognise import find_splits
from vmt.data.formats.split_names import to_train
from vmt.data.labelled import Labelled
from vmt.data.strings import Strings

HELD_OUT, MOST_HELD_OUT = 0.2, 10_000


class _Samples(Protocol):
    @property
    def inputs(self) -> Strings:
        """Each sample's path or text."""

    def take(self, indices: np.ndarray) -> Self: ...

    def digest(self) -> str: ...


@dataclass(frozen=True)
class Splits[S: _Samples]:
    train: S
    val: S
    held_out: bool = False
    """Whether vmt chose the validation samples, and so must record which."""

    def summary(self, unit: str = "pictures") -> str:
        held = "held out " * self.held_out
        return f"{len(self.train.inputs):,} {unit} to train on, {len(self.val.inputs):,} {held}to validate on"

    def as_data(self, train: Source, val: Source, batch_size: int) -> Data:
        val.names = self.val.inputs
        facts = {"training data": self.train.digest(), "validation data": self.val.digest()}
        return Data(train, val, batch_size, facts, self.val.inputs if self.held_out else None)


@dataclass(frozen=True, kw_only=True)
class LearningHeldOut:
    learn_held_out: bool = False
    """Once the held-out samples have scored the run, learn from them too, in its last fifth."""


def with_held_out(splits: Splits[Labelled]) -> Labelled:
    """All the samples. Those that were held out come twice, to catch up."""
    return splits.train.followed_by(splits.val.take(np.arange(len(splits.val)).repeat(2)))


def with_validation[S: _Samples](train: S, val: S | None, seed: int) -> Splits[S]:
    """Without `val`, a tenth of the pictures is held out."""
    if val is None:
        kept, held = hold_out(train.inputs, np.zeros(len(train.inputs), int), seed, share=0.1)
        splits = Splits(train.take(kept), train.take(held), held_out=True)
    else:
        report_copies(train.inputs, val.inputs)
        splits = Splits(train, val)
    enough = len(splits.train.inputs) > 1 and len(splits.val.inputs)
    require(enough, "too few different pictures to train and validate on")
    return splits


def labelled_splits(data: Path, val: Path | None, seed: int, hints: Hints = NO_HINTS) -> Splits[Labelled]:
    """Training and validation pictures with the same classes. With no validation set, some are held out."""
    return split_labelled(find_labelled(data, val, hints), seed)


def find_labelled(data: Path, val: Path | None, hints: Hints) -> tuple[Labelled, Labelled | None]:
    """The training pictures, and any validation pictures with the same classes."""
    found = find_splits(data, Labelled, hints, val)
    train = to_train(found, data)
    require(
        len(train.classes) > 1 or train.multi_label,
        f"{data} has only the class {train.classes[0]!r}; training needs two",
    )
    if (given := found.get("val")) is None:
        return train, None
    report_copies(train.inputs, given.inputs)
    return train, given.matched_to(train.classes, train.names, "the training data")


def split_labelled(found: tuple[Labelled, Labelled | None], seed: int, share: float = HELD_OUT) -> Splits[Labelled]:
    train, val = found
    if val is not None:
        return Splits(train, val)
    kept, held = hold_out(train.inputs, train.rarest_labels(), seed, share)
    require(len(held), "there are too few different pictures to hold any out; add more, or give --val")
    return Splits(train.take(kept), train.take(held), held_out=True)


def labelled_text_splits(data: Path, val: Path | None, seed: int, hints: Hints = NO_HINTS) -> Splits[Labelled]:
    found = find_labelled_texts(data, hints)
    require("train" in found, f"{data} has no training split")
    train, given = found["train"], read_labelled_texts(val, hints) if val else found.get("val")
    require(len(train.classes) > 1, f"{data} has only the label {train.classes[0]!r}; training needs two")
    if given:
        return Splits(train, given.matched_to(train.classes, train.names, "the training data"))
    kept, held = hold_out_texts(train.inputs, train.rarest_labels(), seed, share=0.15)
    return Splits(train.take(kept), train.take(held), held_out=True)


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


def hold_out(paths: Strings, strata: np.ndarray, seed: int, share: float = HELD_OUT) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train and to validate on. No file's copy is on the other side."""
    held = stratified_share(strata, seed, share)
    candidates = np.flatnonzero(held)
    copies = identical_files(paths.take(np.flatnonzero(~held)), paths.take(candidates))
    held[candidates[list(copies)]] = False
    if copies:
        log.warning(f"kept out of validation, as they have copies: {some(copies.values(), 3)}")
    return np.flatnonzero(~held), np.flatnonzero(held)


def hold_out_texts(texts: Strings, strata: np.ndarray, seed: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train and to validate on. No text is on both sides."""
    held = stratified_share(strata, seed, share)
    hashes = np.fromiter(map(hash, texts), np.int64)
    held &= ~np.isin(hashes, hashes[~held])
    require(held.any(), "there are too few different texts to hold any out; add more, or give --val")
    return np.flatnonzero(~held), np.flatnonzero(held)
