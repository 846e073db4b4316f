"""Pictures as a source of batches."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vmt.data.augment import Augmentation
from vmt.data.augment.batched import augment, draws_for
from vmt.data.augment.cropping import Cropper
from vmt.data.batches import Batch, Draw
from vmt.data.captioned import Captioned
from vmt.data.io.members import block_of
from vmt.data.labelled import Labelled
from vmt.data.processor import Processor
from vmt.data.sources.files import Files
from vmt.data.strings import Strings
from vmt.data.text import Sequences

_GROWTH_ENDS = 0.75
_SIZE_STEP = 32
_BLOCKS_AT_ONCE = 512


class Pictures(Files):
    """Gives `pixels` (batch, height, width, 3) in bytes, and each picture's `index` into `paths`.

    With `augmentation`, they are random crops, and `on_device` makes the other changes.
    With `start_size` below 1, pictures start at that share of their side and grow, which makes early steps cheap.
    """

    unit = "pictures"
    part_rows: int | None = 32

    def __init__(
        self,
        paths: Strings,
        processor: Processor,
        augmentation: Augmentation | None = None,
        pool: Tensor | None = None,
        start_size: float = 1.0,
    ) -> None:
        super().__init__(paths, processor.pictures, pool)
        self.processor, self.augmentation, self.start_size = processor, augmentation, start_size
        self.crop = Cropper(paths, processor.image, augmentation) if augmentation else None

    def shuffled(self, order: np.random.Generator) -> np.ndarray:
        """Of shards, blocks enter the mix one at a time and at random, so that each is read once an epoch."""
        if self._blocks is None or self._blocks.max() < _BLOCKS_AT_ONCE:
            return super().shuffled(order)
        entries = order.permutation(int(self._blocks.max()) + 1)[self._blocks[self.pool.numpy()]]
        return (entries + _BLOCKS_AT_ONCE * order.random(len(self))).argsort(kind="stable")

    @cached_property
    def _blocks(self) -> np.ndarray | None:
        """The number of each path's block, counted over all shards."""
        if not (len(self.paths) and block_of(self.paths[0])):
            return None
        numbers: dict[object, int] = {}
        return np.fromiter((numbers.setdefault(block_of(path), len(numbers)) for path in self.paths), np.int32)

    def size_at(self, progress: float) -> tuple[int, int]:
        share = self.start_size + (1 - self.start_size) * progress / _GROWTH_ENDS
        height, width = (
            side if share >= 1 else min(side, _SIZE_STEP * max(1, int(side * share / _SIZE_STEP)))
            for side in self.processor.image.size
        )
        return height, width

    def sample(self, index: int, draw: Draw, slot: int) -> Any:
        if self.crop is None:
            return super().sample(index, draw, slot)
        return self.crop(index, self.size_at(draw.progress), draw.seed_of(slot))

    def collate(self, samples: list[Any], draw: Draw, slots: list[int]) -> Batch:
        if self.augmentation is None:
            return super().collate(samples, draw, slots)
        plain = draw.progress > 1 - self.augmentation.plain_share
        return {"pixels": torch.stack(samples), "draws": draws_for(map(draw.seed_of, slots), plain)}

    def on_device(self, batch: Batch, device: torch.device) -> Batch:
        moved = super().on_device({name: each for name, each in batch.items() if name != "draws"}, device)
        if self.augmentation and "draws" in batch:
            moved["pixels"] = augment(moved["pixels"], batch["draws"], self.augmentation)
        return moved


class LabelledPictures(Pictures):
    """Adds `labels` (batch, most labels), padded with -1."""

    def __init__(
        self,
        data: Labelled,
        processor: Processor,
        augmentation: Augmentation | None = None,
        balance: bool = False,
        start_size: float = 1.0,
    ) -> None:
        super().__init__(data.inputs, processor, augmentation, _repeat_rare(data) if balance else None, start_size)
        self.data, self.labels = data, torch.from_numpy(data.labels)

    def complete(self, batch: Batch, draw: Draw) -> Batch:
        return batch | {"labels": self.labels[batch["index"]].long()}

    def class_shares(self) -> Tensor:
        """The share of an epoch's pictures that have each label."""
        labels = self.labels[self.pool]
        return labels[labels >= 0].bincount(minlength=len(self.data.classes)) / len(self)


def _repeat_rare(data: Labelled) -> Tensor:
    """Repeat a picture by the root of how much smaller its class is than the largest."""
    counts = data.counts()
    repeats = np.sqrt(counts.max() / np.append(counts, counts.max())[data.rarest_labels()]).round()
    return torch.repeat_interleave(torch.from_numpy(repeats).long())


class CaptionedPictures(Pictures):
    """Adds `captions` (batch, each), as indices into the data's, and their `ids` (batch, each, tokens).

    Each picture comes once an epoch, with `each` of its captions: text costs less than pictures do.
    """

    def __init__(
        self,
        data: Captioned,
        processor: Processor,
        augmentation: Augmentation | None,
        each: int,
        start_size: float = 1.0,
    ) -> None:
        super().__init__(data.paths, processor, augmentation, start_size=start_size)
        self.data, self.pairs = data, torch.from_numpy(data.pairs)
        self.ids, self.padding = self.encode(), {"ids": processor.text.pad_id}
        self.counts = self.pairs[:, 0].bincount()
        self.starts, self.each = self.counts.cumsum(0) - self.counts, min(each, int(self.counts.max()))

    def encode(self) -> Sequences:
        return self.processor.encode(self.data.captions)

    def some_captions(self, pictures: Tensor, draw: Draw) -> Tensor:
        def some_pairs(index: int) -> np.ndarray:
            order = np.random.default_rng(draw.seed_of(index)).permutation(int(self.counts[index]))
            return int(self.starts[index]) + np.resize(order, self.each)  # repeats, if it has too few

        return self.pairs[np.stack([some_pairs(index) for index in pictures.tolist()]), 1]

    def complete(self, batch: Batch, draw: Draw) -> Batch:
        captions = self.some_captions(batch["index"], draw)
        return batch | {"captions": captions, "ids": self.processor.pad(self.ids, captions)}
