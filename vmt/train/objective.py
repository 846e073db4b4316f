"""A task is an objective: a batch in, a loss and metrics out."""

from collections.abc import Callable, Iterable
from pathlib import Path

from torch import Tensor

from vmt.data.batches import Batch, Source
from vmt.models.base import Model

Metrics = dict[str, Tensor]


def rows_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def split_batch(batch: Batch, rows: int) -> list[Batch]:
    starts = range(0, rows_of(batch), rows)
    return [{name: tensor[start : start + rows] for name, tensor in batch.items()} for start in starts]


class Objective:
    evaluate_at_start = False
    """Whether the starting weights are scored too, and compete for `best/`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def loss(self, batch: Batch) -> Metrics:
        """Means over the batch, among them `loss`."""
        raise NotImplementedError

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        """Scores of the validation data. The highest `score` makes `best/`."""
        raise NotImplementedError

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        """Write what helps to judge the best model, and give any further scores to log."""
        return {}

    def as_delivered(self, model: Model) -> Model:
        """What to evaluate, and to save as best, in place of the weights that train."""
        return model

    def weight(self, batch: Batch) -> Tensor | int:
        """How many things `loss` takes its mean over."""
        return rows_of(batch)

    def backward(self, batch: Batch, rows: int, scale: Callable[[Tensor], Tensor]) -> Metrics:
        """Leave the whole batch's gradient of `scale(loss)` in the model, computing `rows` at a time."""
        totals: Metrics = {}
        for part in split_batch(batch, rows):
            share = self.weight(part) / self.weight(batch)
            with self.model.autocast():
                metrics = self.loss(part)
            scale(metrics["loss"] * share).backward()
            totals = {name: totals.get(name, 0) + value.detach() * share for name, value in metrics.items()}
        return totals
