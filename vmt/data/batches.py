"""Batches whose content depends only on the seed and the step, so that a run can resume anywhere."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.base.transfers import upload
from vmt.data.copies import content_digest
from vmt.data.loader import load_batches
from vmt.data.strings import Strings

Batch = dict[str, Tensor]
"""Tensors with a row for each sample."""
_JOIN_AT = 0.8


def rows_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def split_batch(batch: Batch, rows: int) -> list[Batch]:
    starts = range(0, rows_of(batch), rows)
    return [{name: tensor[start : start + rows] for name, tensor in batch.items()} for start in starts]


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0])


@dataclass(frozen=True)
class Draw:
    """One batch's worth of samples, and when they are drawn."""

    indices: np.ndarray
    seed: int = 0
    epoch: int = 0
    progress: float = 1.0
    """The share of the run that is done."""

    def seed_of(self, index: int) -> int:
        return int.from_bytes(hashlib.blake2b(b"%d %d %d" % (self.seed, self.epoch, index), digest_size=8).digest())


class Source:
    """Samples that can be loaded a batch at a time."""

    unit = "pictures"
    names: Strings | None = None
    """Each sample's path or text, by its `index`."""
    paths: Strings | None = None
    """The files that it reads. A run notices if they change."""
    part_rows: int | None = None
    """If set, workers load a batch in parts of this many samples, so that large batches need little memory."""
    padding: Mapping[str, int] = MappingProxyType({})
    """For tensors whose last dimension differs between those parts, the value that fills it up."""

    def __len__(self) -> int:
        """The number of samples in an epoch."""
        raise NotImplementedError

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        """The samples that could be read (`{}` if none), and a message for each that could not."""
        raise NotImplementedError

    def on_device(self, batch: Batch, device: torch.device) -> Batch:
        """Move a loaded batch to where it is used. Augmentation of whole batches belongs here."""
        return {name: upload(tensor, device) for name, tensor in batch.items()}

    def plan(self, batch_size: int, order: np.random.Generator | None) -> Sequence[np.ndarray]:
        """An epoch's batches, equally many in every epoch. Evaluation passes no `order`."""
        if order is None:
            return np.split(np.arange(len(self)), range(batch_size, len(self), batch_size))
        # Whole batches only: another shape would recompile, and the remainder differs each epoch.
        count = max(len(self) // batch_size, 1)
        return np.split(self.shuffled(order)[: count * batch_size], count)

    def shuffled(self, order: np.random.Generator) -> np.ndarray:
        return order.permutation(len(self))


@dataclass
class Data:
    """The training and validation sources of a run. The batches' order follows from the seed and the step."""

    train: Source
    val: Source
    batch_size: int
    facts: dict[str, Any] = field(default_factory=dict)
    """What identifies the data, so that a run does not resume on other data."""
    held_out: Strings | None = None
    """The validation samples' names, if vmt chose them."""
    joined: Source | None = None
    """If the held-out samples are to be learned too: a source with all samples, for the run's last part."""
    failures: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        plan = self.train.plan(self.batch_size, np.random.default_rng(0))
        self.steps_per_epoch, self.rows_per_step = len(plan), sum(map(len, plan)) / len(plan)
        self.typical_batch = plan[0]

    def join_step(self, steps: int) -> int:
        """The last step whose weights have not learned from the validation samples."""
        return max(int(steps * _JOIN_AT), 1) if self.joined else steps

    def picture_facts(self) -> dict[str, str]:
        """What identifies the content of the pictures, where `facts` has only their names."""
        sources = {"training pictures": self.train, "validation pictures": self.val}
        return {name: content_digest(source.paths) for name, source in sources.items() if source.paths}

    def training(
        self, seed: int, start: int, end: int, workers: int, pin: bool = False, share: tuple[int, int] = (0, 1)
    ) -> Iterator[Batch]:
        """The batches of steps `start` to `end`. One is empty if none of its samples could be read.

        `share` is which part of each batch to load, and of how many.
        """

        def draws(source: Source, first: int, last: int) -> Iterator[Draw]:
            count = len(source.plan(self.batch_size, np.random.default_rng(0))) if first else self.steps_per_epoch
            for step in range(max(start, first), last):
                epoch, index = divmod(step - first, count)
                epoch += first  # so that no two epochs share their draws
                if index == 0 or step == start:
                    plan = source.plan(self.batch_size, np.random.default_rng((seed, epoch)))
                yield Draw(np.array_split(plan[index], share[1])[share[0]], seed, epoch, step / end)

        join = self.join_step(end)
        parts = [(self.train, 0, join), *([(self.joined, join, end)] if self.joined else [])]
        return chain.from_iterable(self._load(part[0], draws(*part), workers, pin) for part in parts)

    def validation(
        self, batch_size: int, workers: int, pin: bool = False, share: tuple[int, int] = (0, 1)
    ) -> Iterator[Batch]:
        plan, read = self.val.plan(batch_size, None)[share[0] :: share[1]], False
        for batch in filter(None, self._load(self.val, map(Draw, plan), workers, pin)):
            read = True
            yield batch
        require(read or share[1] > 1, f"the validation data cannot be read: {some(self.failures, 2)}")

    def _load(self, source: Source, draws: Iterator[Draw], workers: int, pin: bool) -> Iterator[Batch]:
        for batch, failures in load_batches(source, draws, workers, pin):
            for failure in failures:
                if failure not in self.failures:
                    self.failures.add(failure)
                    log.warning(f"skipped {failure}")
            yield batch
