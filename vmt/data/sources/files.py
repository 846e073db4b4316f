"""Files of any kind of input, as a source of batches."""

from typing import Any

import torch
from torch import Tensor

from vmt.base.errors import UnreadableFile
from vmt.data.batches import Batch, Draw, Source
from vmt.data.inputs.kind import InputKind
from vmt.data.strings import Strings


class Files(Source):
    """Gives the stacked samples under the kind's `key`, and each one's `index` into `paths`.

    `pool` lists an epoch's files, where some should come more than once.
    """

    unit = "files"
    paths: Strings

    def __init__(self, paths: Strings, kind: InputKind, pool: Tensor | None = None) -> None:
        self.paths, self.kind = paths, kind
        self.pool = torch.arange(len(paths)) if pool is None else pool

    def __len__(self) -> int:
        return len(self.pool)

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        samples, slots, failures = [], [], []
        for slot, index in zip(draw.indices.tolist(), self.pool[draw.indices].tolist(), strict=True):
            try:
                samples.append(self.sample(index, draw, slot))
                slots.append(slot)
            except UnreadableFile as error:
                failures.append(str(error))
        if not samples:
            return {}, failures
        return self.complete(self.collate(samples, draw, slots) | {"index": self.pool[slots]}, draw), failures

    def sample(self, index: int, draw: Draw, slot: int) -> Any:
        return self.read(self.paths[index], draw, slot)

    def collate(self, samples: list[Any], draw: Draw, slots: list[int]) -> Batch:
        return {self.kind.key: self.kind.stack(samples)}

    def read(self, path: str, draw: Draw, slot: int) -> Any:
        """One sample. Augmentation takes its random draws from `draw.seed_of(slot)`."""
        return self.kind.read(path, quick=True)

    def complete(self, batch: Batch, draw: Draw) -> Batch:
        """Add what goes with the samples, such as their targets."""
        return batch
