"""The objective of finding objects."""

from collections.abc import Callable, Iterable
from pathlib import Path

from torch import Tensor

from vmt.data.batches import Batch, Source, rows_of
from vmt.data.boxed import Boxed
from vmt.models.base import Model
from vmt.models.detr import DETR
from vmt.ops.boxes import centred, dense_loss, set_loss
from vmt.passes.rewrite import twin
from vmt.tasks.detection.metrics import Found, Size, best_threshold, coco_scores, found_rows
from vmt.tasks.detection.report import threshold_of, write_box_report
from vmt.train.objective import Metrics, Objective


class Detection(Objective):
    """Each layer of the decoder has losses of its own. `best/` goes by COCO's mAP.

    With `dense`, the encoder's tokens name their objects too, which teaches new classes without any matching.
    """

    model: DETR
    collects, replayable = True, False

    def __init__(self, model: DETR, val: Boxed, dense: float = 0.0) -> None:
        super().__init__(model)
        self.val, self.dense = val, dense
        self._latest: Found = {}
        self._best: Found = {}

    def backward(self, batch: Batch, rows: int, scale: Callable[[Tensor], Tensor]) -> Metrics:
        counted = not self.team.idle
        objects = self.team.total((batch["classes"] >= 0).sum() * counted) / self.team.total(rows_of(batch) * counted)
        return super().backward(batch | {"usual": objects.expand(rows_of(batch))}, rows, scale)

    def loss(self, batch: Batch) -> Metrics:
        found, tokens = self.model.each_layer(self.model.processor.normalize(batch["pixels"]))
        objects = batch["usual"][0] if "usual" in batch else (batch["classes"] >= 0).sum() / rows_of(batch)
        truth = batch["classes"], centred(batch["boxes"])
        metrics = set_loss(*found, *truth, objects)
        if self.dense:
            metrics["dense"] = dense_loss(tokens, *truth)
            metrics["loss"] = metrics["loss"] + self.dense * metrics["dense"]
        return metrics

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        self._latest = self._detect(model, batches)
        scores = coco_scores(self.val, self._latest)
        found = {name: scores[name] for name in ("mAP", "AP50", "AP75")}
        return found | best_threshold(self.val, self._latest) | {"score": scores["mAP"]}

    def _detect(self, model: Model, batches: Iterable[Batch]) -> Found:
        def detect(batch: Batch) -> tuple[int, tuple[Size, Tensor]]:
            rows = found_rows(model(model.processor.normalize(batch["pixels"])))
            return int(batch["index"]), (tuple(batch["size"][0].tolist()), rows[0].cpu())

        return dict(self.team.collect(map(detect, batches)))

    def found_best(self) -> None:
        self._best = self._latest

    def as_saved(self, model: Model, scores: dict[str, float]) -> Model:
        stored = twin(model)
        stored.update_card(threshold=scores.get("threshold"))
        return stored

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        write_box_report(out, self.val, self._best or self._detect(model, batches), threshold_of(model.card))
        return {}
