"""Text as sources of batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vmt.data.batches import Batch, Draw, Source
from vmt.data.text import Sequences


class SentencePairs(Source):
    """Gives `source` and `target` ids. The batch size counts tokens of the longer side, padding too."""

    unit = "sentences"

    def __init__(self, sources: Sequences, targets: Sequences, pad_id: int) -> None:
        self.sources, self.targets, self.pad_id = sources, targets, pad_id
        self.lengths = torch.maximum(sources.lengths, targets.lengths).numpy()

    def __len__(self) -> int:
        return len(self.lengths)

    def plan(self, batch_size: int, order: np.random.Generator | None) -> Sequence[np.ndarray]:
        # Ties fall differently each epoch, but the sorted lengths, and so the cuts, stay the same.
        shuffled = order.permutation(len(self)) if order else np.arange(len(self))
        by_length = shuffled[self.lengths[shuffled].argsort(kind="stable")][::-1]
        batches, start = [], 0
        while start < len(self):
            rows = max(1, batch_size // self.lengths[by_length[start]])
            batches.append(by_length[start : start + rows].copy())
            start += rows
        return [batches[index] for index in order.permutation(len(batches))] if order else batches

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        index = torch.from_numpy(draw.indices)
        return {
            "source": self.sources.padded(index, self.pad_id),
            "target": self.targets.padded(index, -1),
            "index": index,
        }, []


class LabelledTexts(Source):
    """Gives `ids`, `labels` and `index`."""

    unit = "texts"
    _SORTED_TOGETHER = 16

    def __init__(self, ids: Sequences, labels: Tensor, pad_id: int) -> None:
        self.ids, self.labels, self.pad_id = ids, labels, pad_id

    def __len__(self) -> int:
        return len(self.ids)

    def plan(self, batch_size: int, order: np.random.Generator | None) -> Sequence[np.ndarray]:
        """Batches of like length, which need little padding."""
        random, batches = super().plan(batch_size, order), []
        for start in range(0, len(random), self._SORTED_TOGETHER):
            pool = np.concatenate(random[start : start + self._SORTED_TOGETHER])
            pool = pool[self.ids.lengths.numpy()[pool].argsort(kind="stable")]
            batches += np.split(pool, range(batch_size, len(pool), batch_size))
        return [batches[index] for index in order.permutation(len(batches))] if order else batches

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        index = torch.from_numpy(draw.indices)
        return {"ids": self.ids.padded(index, self.pad_id), "labels": self.labels[index].long(), "index": index}, []


class TextWindows(Source):
    """Gives `ids` and `targets` (-1 for none) of a long text, each target being the next token.

    Training windows start elsewhere in each epoch; evaluation predicts every token but the first once.
    """

    unit = "windows"

    def __init__(self, tokens: Tensor, length: int, training: bool) -> None:
        self.tokens, self.length, self.training = tokens, min(length, len(tokens) - 1), training

    def __len__(self) -> int:
        return -(-(len(self.tokens) - 1) // self.length)

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        starts, last = torch.from_numpy(draw.indices) * self.length, len(self.tokens) - 1
        if self.training:
            starts = (starts + draw.seed_of(0) % self.length) % (last - self.length + 1)
        at = starts[:, None] + torch.arange(self.length)
        targets = self.tokens[(at + 1).clamp(max=last)].long().masked_fill(at >= last, -1)
        return self.complete(self.tokens[at.clamp(max=last)].long(), targets, draw), []

    def complete(self, ids: Tensor, targets: Tensor, draw: Draw) -> Batch:
        return {"ids": ids, "targets": targets}


class MaskedWindows(TextWindows):
    """The targets are 15 % of the tokens, of which 80 % are masked, 10 % replaced, and 10 % left."""

    def __init__(self, tokens: Tensor, length: int, training: bool, mask_id: int, pad_id: int, wrap: list[int]) -> None:
        super().__init__(tokens, length - len(wrap), training)
        self.mask_id, self.pad_id, self.wrap = mask_id, pad_id, torch.tensor(wrap, dtype=torch.long)

    def complete(self, ids: Tensor, targets: Tensor, draw: Draw) -> Batch:
        draws = np.stack(
            [np.random.default_rng(draw.seed_of(index)).random((2, self.length)) for index in draw.indices.tolist()]
        )
        fate, other = torch.from_numpy(draws).unbind(1)
        padding_mask = targets >= 0
        targets = ids.masked_fill((fate >= 0.15) | ~padding_mask, -1)
        ids = torch.where(fate < 0.135, self.tokens[(other * len(self.tokens)).long()], ids)
        ids = ids.masked_fill(fate < 0.12, self.mask_id).masked_fill(~padding_mask, self.pad_id)

        def wrapped(middle: Tensor, ends: Tensor) -> Tensor:
            ends = ends.expand(len(middle), -1)
            return torch.cat((ends[:, :1], middle, ends[:, 1:]), 1)

        return {"ids": wrapped(ids, self.wrap), "targets": wrapped(targets, torch.full_like(self.wrap, -1))}
