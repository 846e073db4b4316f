"""The objective of sorting pictures or texts into classes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.hardware import autocast
from vmt.base.transfers import constant, upload
from vmt.data.batches import Batch, Source
from vmt.data.labelled import Labelled
from vmt.data.splits import Splits
from vmt.data.strings import Strings
from vmt.infer.optimize import for_inference
from vmt.infer.streams import map_streams
from vmt.models.base import Model
from vmt.ops.teaching import soft_loss
from vmt.passes.rewrite import twin
from vmt.tasks.classification.calibration import fit_temperature
from vmt.tasks.classification.metrics import accuracy, mean_average_precision, mean_recall, multi_hot
from vmt.tasks.classification.report import write_class_report
from vmt.train.objective import Metrics, Objective


class Classification(Objective):
    """Softmax over the model's labels or, if its card says `multi_label`, a sigmoid for each.

    A batch's `labels` are (batch, most labels), padded with -1.
    `mixup` and `cutmix` are the parameters of their beta distributions. Given each class's share
    of the training samples as `priors`, training adds their logarithm to the logits, so that the
    model itself learns no preference for common classes (Menon et al. 2021). `columns` are the
    outputs of the data's classes, where the model has others too, which are then left alone.
    """

    collects = True
    prefers_later = False
    """Whether later weights become `best/` unless earlier ones scored higher by more than chance."""
    teacher_columns: list[int] | None = None
    """The `teacher`'s output for each class. Its logits count as much as the labels."""

    def __init__(
        self,
        model: Model,
        smoothing: float = 0.0,
        mixup: float = 0.0,
        cutmix: float = 0.0,
        priors: Tensor | None = None,
        columns: list[int] | None = None,
    ) -> None:
        super().__init__(model)
        self.columns = columns
        rows = range(len(model.card.labels)) if columns is None else columns
        ids, names = ([each[row] for row in rows] for each in (model.card.label_ids, model.card.labels))
        self.card = replace(model.card, label_ids=ids, labels=names)
        self.smoothing = smoothing
        self.offsets = torch.zeros(())
        if priors is not None:
            priors = priors.clamp(1e-6, 1 - 1e-6)
            self.offsets = priors.logit() / 2 if model.card.multi_label else priors.log()
        self._latest: list[Tensor] = []
        self._best: list[Tensor] = []
        self.mix = mixer(mixup, cutmix)

    def inputs(self, batch: Batch) -> Tensor:
        if self.model.inputs == ("text",):
            return batch["ids"]
        kind = self.model.processor.reader
        return kind.normalize(batch[kind.key])

    def loss(self, batch: Batch) -> Metrics:
        inputs, targets = self.inputs(batch), multi_hot(batch["labels"], len(self.card.labels))
        if self.mix:
            inputs, targets = self.mix(inputs, targets)
        self.offsets = upload(self.offsets, inputs.device)
        logits = _only(self.model(inputs).float(), self.columns)
        loss = self._criterion(logits + self.offsets, targets, self.smoothing)
        if self.teacher:
            loss = (loss + soft_loss(logits, _only(self.teacher(inputs), self.teacher_columns))) / 2
        return {"loss": loss}

    def _criterion(self, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        if self.model.card.multi_label:
            return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1).mean()
        return F.cross_entropy(logits, targets, label_smoothing=smoothing)

    def predict(self, model: Model, batches: Iterable[Batch], method: str = "forward") -> list[Tensor]:
        """All outputs, labels and indices into the source, on the CPU. There it runs as the applications would."""
        on_cpu = model.device.type == "cpu"
        function = getattr(for_inference(model, "balanced") if on_cpu else model, method)

        def rows(batch: Batch) -> list[Tensor]:
            with autocast(model.device, torch.float32 if on_cpu else model.precision):
                outputs = function(self.inputs(batch).to(model.device))
            return [column.cpu() for column in (outputs.float(), batch["labels"], batch["index"])]

        parts = self.team.collect(map_streams(rows, batches, model.device))
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        logits, labels, indices = self.predict(model, batches)
        scores = self.scores(_only(logits, self.columns), labels)
        self._latest = [logits / scores.get("temperature", 1), labels, indices]
        return scores

    def noise(self, scores: dict[str, float]) -> float:
        """The standard error of an accuracy, which a perfect score on a few samples does not bring to zero."""
        count = len(self._latest[0])
        share = (count * max(scores["score"], 0) + 1) / (count + 2)
        return 1.5 * (share * (1 - share) / count) ** 0.5 if self.prefers_later else 0.0

    def as_saved(self, model: Model, scores: dict[str, float]) -> Model:
        """The temperature goes into the head's weights, so that every way of running the model is calibrated."""
        calibrated = twin(model)
        for weight in calibrated.head.parameters() if "temperature" in scores else ():
            weight.data = weight.data / scores["temperature"]
        return calibrated

    def found_best(self) -> None:
        self._best = self._latest

    def scores(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        loss = self._criterion(logits, multi_hot(labels, logits.shape[1]), 0.0).item()
        scores = {"loss": loss} | accuracy(logits.topk(min(5, logits.shape[1])).indices, labels)
        if logits.shape[1] <= 5:
            del scores["top5"]
        if self.model.card.multi_label:
            merit = scores["mAP"] = mean_average_precision(logits.nan_to_num(), labels)
        else:
            scores["mean_recall"] = mean_recall(logits.argmax(1), labels[:, 0])
            merit = (scores["top1"] + scores["mean_recall"]) / 2  # so that giving up a rare class does not pay
        if isinstance(getattr(self.model, "head", None), nn.Linear):
            scores["temperature"] = fit_temperature(logits, labels, self.model.card.multi_label)
        return scores | {"score": merit - 1e-4 * loss}  # on a small set, ties are common

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        logits, labels, indices = self._best or self.predict(model, batches)
        names = source.names or source.paths or Strings(map(str, range(len(source))))
        write_class_report(out, self.card, _only(logits, self.columns), labels, names.take(indices.tolist()))
        return {}


def _only(logits: Tensor, columns: list[int] | None) -> Tensor:
    return logits if columns is None else logits.index_select(1, constant(tuple(columns), logits.device))


def columns_of(model: Model, splits: Splits[Labelled]) -> list[int] | None:
    """The model's outputs for the data's classes, if it has others too or in another order."""
    rows = {class_id: row for row, class_id in enumerate(model.card.label_ids)}
    return None if model.card.label_ids == splits.train.classes else [rows[each] for each in splits.train.classes]


def mixer(mixup: float, cutmix: float) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None:
    """torchvision's, as timm's takes neither odd batches nor several labels a picture."""
    if not (mixup or cutmix):
        return None
    from torchvision.transforms import v2

    kinds = ((v2.MixUp, mixup), (v2.CutMix, cutmix))
    return v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])
