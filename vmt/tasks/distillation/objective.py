"""The objective of giving a teacher's answers for pictures."""

from collections.abc import Iterable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.card import ImageInput
from vmt.base.transfers import constant
from vmt.data.batches import Batch
from vmt.models.base import ImageModel, Model
from vmt.ops.teaching import soft_loss
from vmt.tasks.classification.metrics import accuracy
from vmt.tasks.classification.objective import mixer
from vmt.train.objective import Metrics, Objective


class Distillation(Objective):
    """Both see the same changed pictures (Beyer et al. 2022), and no label is used.

    The student matches the teacher's logits if it has labels, and its embedding if their widths agree.
    """

    teacher: Model
    collects = evaluate_at_start = True

    def __init__(self, student: Model, teacher: Model, mixup: float = 0.0) -> None:
        super().__init__(student)
        self.teacher, self.mix = teacher, mixer(mixup, 0.0)
        self.same_width = student.embedding_width == teacher.embedding_width

    def _compare(self, student: Model, pixels: Tensor) -> tuple[Metrics, Tensor | None]:
        """Values for each picture, and the student's logits."""
        size = self.teacher.processor.image.size
        with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
            seen = pixels if pixels.shape[2:] == size else F.interpolate(pixels, size, mode="bilinear", antialias=True)
            wanted, taught = _answers(
                self.teacher, _recoloured(seen, student.processor.image, self.teacher.processor.image)
            )
        embedding, logits = _answers(student, pixels)
        values = {"loss": torch.zeros(len(pixels), device=pixels.device)}
        if self.same_width:
            values["cosine"] = (embedding * wanted).sum(1)
            values["loss"] = 1 - values["cosine"]
        if logits is not None and taught is not None:
            values["agreement"] = (logits.argmax(1) == taught.argmax(1)).float()
            values["loss"] = values["loss"] + soft_loss(logits, taught, student.card.multi_label)
        return values, logits

    def loss(self, batch: Batch) -> Metrics:
        pixels = self.model.processor.normalize(batch["pixels"])
        if self.mix:
            pixels, _ = self.mix(pixels, pixels.new_zeros(len(pixels), 1))
        return {name: value.mean() for name, value in self._compare(self.model, pixels)[0].items()}

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        def sums(batch: Batch) -> tuple[int, dict[str, float]]:
            values, logits = self._compare(model, model.processor.normalize(batch["pixels"]))
            found, count = {name: value.sum().item() for name, value in values.items()}, len(batch["pixels"])
            if logits is not None and "labels" in batch:
                found["top1"] = count * accuracy(logits.argmax(1, keepdim=True), batch["labels"])["top1"]
            return count, found

        parts = self.team.collect(map(sums, batches))
        scores = {name: sum(each[name] for _, each in parts) / sum(count for count, _ in parts) for name in parts[0][1]}
        return scores | {"score": -scores["loss"]}


def _recoloured(pixels: Tensor, was: ImageInput, wanted: ImageInput) -> Tensor:
    """For a pretrained student whose colours are normalized in its own way."""
    if (was.mean, was.std) == (wanted.mean, wanted.std):
        return pixels
    colours = constant((was.mean, was.std, wanted.mean, wanted.std), pixels.device)
    mean, std, new_mean, new_std = colours[..., None, None]
    return (pixels * std + mean - new_mean) / new_std


def _answers(model: Model, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
    """A unit embedding, and logits if it has labels."""
    if not model.can("classify"):
        return model.encode_image(pixels), None
    features = cast(ImageModel, model).features(pixels)
    return F.normalize(features.float(), dim=-1), model.head(features).float()
