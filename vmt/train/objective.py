"""A task is an objective: a batch in, a loss and metrics out."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from torch import Tensor

from vmt.data.batches import Batch, Source, rows_of
from vmt.models.base import Model
from vmt.train.team import Team

Metrics = dict[str, Tensor]


class Objective:
    """What `fit` needs to know of a task. A subclass writes `loss` and `evaluate`; the rest is optional."""

    evaluate_at_start = False
    """Whether the starting weights are scored too, and compete for `best/`."""
    team = Team()
    """The processes that share the work. `fit` sets it."""
    collects = False
    """Whether `evaluate` passes its results through `team.collect`, so that processes can share its batches."""
    replayable = True
    """False if `loss` waits for the device, so that no CUDA graph of it is tried."""
    teacher: Model | None = None
    """A frozen model that `loss` also runs. It is compiled together with the one that trains."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def loss(self, batch: Batch) -> Metrics:
        """Give scalar tensors by name, each a mean over the batch. `loss` is minimized, and all are logged."""
        raise NotImplementedError

    def evaluate(self, model: Model, batches: Iterable[Batch]) -> dict[str, float]:
        """Score `model` on the validation batches. The weights with the highest `score` are saved as `best/`."""
        raise NotImplementedError

    def found_best(self) -> None:
        """Called when the latest evaluation is the best so far, for a report that would repeat its work."""

    def report(self, model: Model, batches: Iterable[Batch], source: Source, out: Path) -> dict[str, float]:
        """Write what helps to judge the best model, and give any further scores to log."""
        return {}

    def as_delivered(self, model: Model) -> Model:
        """What to evaluate, and to save as best, in place of the weights that train."""
        return model

    def as_saved(self, model: Model, scores: dict[str, float]) -> Model:
        """What to write in `best/`, given its scores: for instance a copy with calibrated outputs."""
        return model

    def noise(self, scores: dict[str, float]) -> float:
        """How far chance moves this `score`. Later weights become `best/` unless they trail the highest by more."""
        return 0.0

    def weight(self, batch: Batch) -> Tensor | int:
        """How many things `loss` takes its mean over."""
        return rows_of(batch)

    def backward(self, batch: Batch, rows: int, scale: Callable[[Tensor], Tensor]) -> Metrics:
        """Leave the whole batch's gradient of `scale(loss)` in the model, computing `rows` at a time."""
        team, totals = self.team, Metrics()
        parts = team.split(batch, rows)
        whole = team.total(self.weight(batch) * (not team.idle))
        for part in parts:
            share = self.weight(part) * (not team.idle) / whole
            with self.model.autocast():
                metrics = team.run(partial(self.loss, part), last=part is parts[-1])
            scale(metrics["loss"] * share * team.share[1]).backward()  # the team averages its gradients
            totals = {name: totals.get(name, 0) + value.detach() * share for name, value in metrics.items()}
        return {name: team.total(value) for name, value in totals.items()}
