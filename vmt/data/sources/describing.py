"""Pictures with the text to write about them, as a source of batches."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vmt.data.augment import Augmentation
from vmt.data.batches import Batch, Draw
from vmt.data.captioned import Captioned
from vmt.data.processor import Processor
from vmt.data.sources.pictures import CaptionedPictures
from vmt.data.text import Sequences


class DescribedPictures(CaptionedPictures):
    """`ids` are each caption's `texts`: a prompt that is `asked` tokens long, and then the answer, which `targets` has.

    With `features`, a .npy file with a row for each picture (NaN if it is unreadable), batches have those in
    place of `pixels`.
    """

    part_rows = None  # where `ids` are cut depends on the whole batch

    def __init__(
        self,
        data: Captioned,
        processor: Processor,
        augmentation: Augmentation | None,
        each: int,
        texts: Sequences,
        asked: Tensor,
        features: Path | None = None,
    ) -> None:
        self.texts, self.asked, self.features = texts, asked, features
        super().__init__(data, processor, None if features else augmentation, each)

    def encode(self) -> Sequences:
        return self.texts

    def load(self, draw: Draw) -> tuple[Batch, list[str]]:
        if self.features is None:
            return super().load(draw)
        rows = torch.from_numpy(np.load(self.features, mmap_mode="r")[draw.indices])
        read, index = rows[:, 0, 0].isfinite(), torch.from_numpy(draw.indices)
        return self.complete({"features": rows[read], "index": index[read]}, draw) if read.any() else {}, []

    def complete(self, batch: Batch, draw: Draw) -> Batch:
        captions = self.some_captions(batch["index"], draw)
        ids = self.ids.padded(captions, -1)
        repeat = torch.arange(self.each) >= self.counts[batch["index"], None]
        unscored = repeat[..., None] | (torch.arange(ids.shape[2] - 1) < self.asked[captions][..., None] - 1)
        return batch | {"ids": ids[..., :-1].clamp(min=0), "targets": ids[..., 1:].masked_fill(unscored, -1)}
