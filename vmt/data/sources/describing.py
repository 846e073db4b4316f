"""Pictures with the text to write about them, as a source of batches."""

from pathlib import Path

import numpy as np
import torch

from vmt.data.augment import Augmentation
from vmt.data.batches import Batch, Draw
from vmt.data.captioned import ANSWER, Captioned
from vmt.data.processor import Processor
from vmt.data.sources.pictures import CaptionedPictures
from vmt.data.text import Sequences


class DescribedPictures(CaptionedPictures):
    """`ids` start with the picture's token and any question; `targets` are the rest, and the end.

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
        end_id: int,
        features: Path | None = None,
    ) -> None:
        self.end_id, self.features = end_id, features
        super().__init__(data, processor, None if features else augmentation, each)

    def encode(self) -> Sequences:
        tokenizer, length = self.processor.require_tokenizer(), self.processor.text.length
        parts = [text.rpartition(ANSWER) for text in self.data.captions]
        questions = list(tokenizer.encode_all((question for question, _, _ in parts), wrapped=False))
        answers = tokenizer.encode_all((" " * bool(question) + answer for question, _, answer in parts), wrapped=False)
        self.asked = torch.tensor(list(map(len, questions)))
        pairs = zip(questions, answers, strict=True)
        return Sequences([self.end_id, *question, *answer, self.end_id][:length] for question, answer in pairs)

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
        unscored = repeat[..., None] | (torch.arange(ids.shape[2] - 1) < self.asked[captions][..., None])
        return batch | {"ids": ids[..., :-1].clamp(min=0), "targets": ids[..., 1:].masked_fill(unscored, -1)}
