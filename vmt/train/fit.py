"""The one training loop."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

import torch

from vmt.base import world
from vmt.base.console import log, progress_bar
from vmt.base.errors import Unreachable, require, some
from vmt.base.hardware import reuse_freed_memory
from vmt.base.threads import core_count
from vmt.base.transfers import has_streams
from vmt.data.batches import Batch, Data, Draw
from vmt.hub.loading import load
from vmt.hub.saving import save
from vmt.models.base import Model
from vmt.train.curves import plot_curves
from vmt.train.ewc import write_importance
from vmt.train.memory import check_room, micro_batches_needed
from vmt.train.objective import Metrics, Objective
from vmt.train.run import SCORED, Run, open_run, warn_if_learned
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper
from vmt.train.stopping import Stopped, StopRequests
from vmt.train.team import Team

MOST_SKIPPED_IN_A_ROW = 20
_LOG_EVERY = 10
_SAVE_SECONDS, _PLOT_SECONDS = 600, 60


def fit(objective: Objective, data: Data, optimizer: torch.optim.Optimizer, config: Settings) -> dict[str, float]:
    """Train into `config.folder`, or go on with the run that is there. Returns the best model's scores.

    Ctrl-C or SIGTERM finishes the step, saves, and exits with the shell's status for that signal.
    """
    reuse_freed_memory()
    if world.size() > 1:
        from vmt.train.parallel import DistributedTeam

        objective.team = DistributedTeam(config, objective.model.device)
    with open_run(config, data) as run:
        objective.team.anyone(False)  # none reads the folder before the first has claimed it
        return _Loop(objective, data, optimizer, config, run).train()


class _Loop:
    def __init__(
        self, objective: Objective, data: Data, optimizer: torch.optim.Optimizer, config: Settings, run: Run
    ) -> None:
        self.objective, self.data, self.config, self.run = objective, data, config, run
        self.model, self.device = objective.model.train(), objective.model.device
        self.steps = config.epochs * data.steps_per_epoch
        self.join = data.join_step(self.steps)
        self.team = objective.team
        check_room(self.model, training=self.device.type == "cpu" and not self.team.sharded)
        sample = data.train.on_device(data.train.load(Draw(data.typical_batch[:2]))[0], self.device)
        rows = math.ceil(len(data.typical_batch) / self.team.share[1])
        parts = config.accumulate or micro_batches_needed(objective, sample, rows, config.checkpointing)
        self.stepper = Stepper(objective, optimizer, config, self.steps, sample)
        self.stepper.micro_batches = max(self.team.collect([parts]))
        self.workers = default_workers(self.device) if config.workers is None else config.workers
        self.best: dict[str, float] = {}
        self.highest = -math.inf
        self.unlogged: list[Metrics] = []
        self.save_took = 0.0
        self.logged_at = self.saved_at = self.plotted_at = time.monotonic()

    def train(self) -> dict[str, float]:
        config, stepper = self.config, self.stepper
        self._announce()
        state = self.run.restore_state()
        found, lacking = self.team.anyone(bool(state), not state)
        require(not (found and lacking), f"{self.run.folder} must be on a disk that all the machines share")
        if state:
            stepper.restore(state)
            self.best, self.highest = state["best"], state.get("highest", state["best"].get("score", -math.inf))
            self.run.log(stepper.step, resumed_from=stepper.step)
            log.info(f"resumed from step {stepper.step:,}")
            del state
            self._save()
        elif self.objective.evaluate_at_start:
            self._evaluate()
        evaluate_every = self.data.steps_per_epoch * math.ceil(config.epochs / config.evaluations)
        with (
            StopRequests() as stops,
            closing(self._batches(stops)) as batches,
            progress_bar(self.data.train.unit) as bar,
        ):
            task = bar.add_task("training", total=self.steps, completed=stepper.step, each=self.data.rows_per_step)
            self.logged_at = time.monotonic()
            for batch in batches:
                self.unlogged.append(stepper.take(self.data.train.on_device(batch, self.device)))
                evaluating = stepper.step == self.join or (
                    stepper.step % evaluate_every == 0 and stepper.step < self.join
                )
                asked = (config.save_every and stepper.step % config.save_every == 0) or stepper.step == self.steps
                stopping, due = self.team.anyone(bool(stops.received), self._save_is_due(evaluating))
                saving = asked or stopping or due
                if saving or evaluating or len(self.unlogged) == _LOG_EVERY:
                    bar.update(task, description=f"loss {self._log():.3f}")
                if evaluating:
                    self._evaluate()
                    self.logged_at = time.monotonic()
                elif stepper.step == self.steps:
                    self._deliver_last()
                if saving:
                    self._save()
                if stopping:
                    self._say_stopped()
                    raise Stopped(stops.status)
                bar.advance(task)
        self.objective.team = Team()
        return self._finish() if self.run.writes else self.best

    def _batches(self, stops: StopRequests) -> Generator[Batch]:
        start, alone = self.stepper.step, world.size() == 1  # several would all have to take part in a save
        batches = self.data.training(self.config.seed, start, self.steps, self.workers, self._pin, self.team.share)
        try:
            yield from stops.interrupting(batches) if alone else batches
        except (Unreachable, Stopped) as error:
            if alone and (self.stepper.step > start or isinstance(error, Stopped)):
                if self.unlogged:
                    self._log()
                self._save()
                self._say_stopped()
            raise

    def _say_stopped(self) -> None:
        log.info(f"stopped and saved at step {self.stepper.step:,}; the same command goes on from there")

    def _announce(self) -> None:
        config, data = self.config, self.data
        warn_if_learned(config.init, data.held_out)
        if world.rank():  # from here on, each has warnings of its own
            log.setLevel(logging.WARNING)
        weights = sum(each.numel() for each in self.model.parameters())
        trained = sum(each.numel() for each in self.model.parameters() if each.requires_grad)
        share = f" ({trained / weights:.1%} train)" if trained < weights else ""
        where = f"{world.size()} processes on {self.device.type}" if world.size() > 1 else self.device
        log.info(
            f"{weights / 1e6:.2f} M weights{share} on {where} in {str(self.model.precision)[6:]}; "
            f"{config.epochs} epochs of {data.steps_per_epoch:,} steps, batch {config.batch_size}, "
            f"{config.optimizer} at {config.lr:g}; writing to {self.run.folder}"
        )

    @property
    def _pin(self) -> bool:
        return has_streams(self.device)

    def _log(self) -> float:
        """Write the means since the last line, and return the loss. Only this waits for the device."""
        taken, stepper = [metrics for metrics in self.unlogged if metrics], self.stepper
        if not taken:
            require(len(self.unlogged) < _LOG_EVERY, f"the training data cannot be read: {some(self.data.failures, 2)}")
            return math.nan
        values = {name: torch.stack([metrics[name].float() for metrics in taken]) for name in taken[0]}
        means = {name: value[value.isfinite()].mean().item() for name, value in values.items()}
        rate = len(self.unlogged) * self.data.rows_per_step / (time.monotonic() - self.logged_at)
        self.run.log(stepper.step, epoch=self._epoch, lr=stepper.lr, per_second=round(rate, 1), **means)
        self.unlogged, self.logged_at = [], time.monotonic()
        skipped = int(stepper.skipped_in_a_row)
        require(
            skipped < min(MOST_SKIPPED_IN_A_ROW, self.steps),
            f"the loss or its gradient was not finite for {skipped} steps up to step {stepper.step}; "
            "none of them reached the weights or a checkpoint. Try a lower --lr",
        )
        return means["loss"]

    @property
    def _epoch(self) -> float:
        return round(self.stepper.step / self.data.steps_per_epoch, 3)

    @contextmanager
    def _validating(self, model: Model) -> Iterator[Iterator[Batch]]:
        rows = math.ceil(self.config.batch_size / self.stepper.micro_batches / self.team.share[1])
        shared = self.objective.collects and self.objective.team is self.team
        share = (world.rank(), world.size()) if shared else (0, 1)
        with torch.no_grad(), model.autocast():
            batches = self.data.validation(rows, self.workers, self._pin, share)
            yield (self.data.val.on_device(batch, self.device) for batch in batches)

    def _evaluate(self) -> None:
        step = self.stepper.step
        averaged = self.stepper.ema and step > self.steps / 2  # it lags, so earlier it cannot win
        for prefix in ("val_", "averaged_") if averaged else ("val_",):
            model, scores = self._scored(averaged=prefix == "averaged_")
            self.run.log(step, epoch=self._epoch, **{prefix + name: value for name, value in scores.items()})
            log.info(f"epoch {self._epoch:g}, {prefix[:-1]}: {summary(scores)}")
            if self._holds_up(scores):
                self.best, self.highest = {"step": step, **scores}, max(self.highest, scores["score"])
                self.objective.found_best()
                for name in ("best", SCORED) if self.join < self.steps else ("best",):
                    self._store(model, name)
        if step == self.join < self.steps:
            log.info("from here on, the run also learns from the held-out samples")

    def _scored(self, averaged: bool = False) -> tuple[Model, dict[str, float]]:
        model = self.objective.as_delivered(self.stepper.whole_model(averaged))
        with self._validating(model) as batches:
            return model, self.objective.evaluate(model, batches)

    def _holds_up(self, scores: dict[str, float]) -> bool:
        return (
            all(map(math.isfinite, scores.values())) and scores["score"] + self.objective.noise(scores) > self.highest
        )

    def _store(self, model: Model, name: str) -> None:
        if self.run.writes:
            save(self.objective.as_saved(model, self.best), self.run.folder / name)

    def _deliver_last(self) -> None:
        """Weights that learned the held-out samples become `best/` if they did so well until then, and still do.

        Their scores on those samples can only show a run that has gone wrong, and are never reported.
        """
        if self.best.get("step") == self.join:
            model, scores = self._scored()
            if self._holds_up(scores):
                self._store(model, "best")
                self.best["delivered"] = self.steps

    def _save_is_due(self, evaluating: bool) -> bool:
        """A large model on little data would spend more time saving than training."""
        since = time.monotonic() - self.saved_at
        return since > _SAVE_SECONDS or (evaluating and (self.save_took < 1 or since > 10 * self.save_took))

    def _save(self) -> None:
        started, model = time.monotonic(), self.stepper.whole_model()
        finite = torch.stack([parameter.isfinite().all() for parameter in model.parameters()]).all()
        require(finite, f"the weights overflowed by step {self.stepper.step}, and were not saved. Try a lower --lr")
        self.run.save_state(self.stepper.state() | {"best": self.best, "highest": self.highest})
        if self.run.writes:
            save(model, self.run.folder / "last")
        self.save_took = time.monotonic() - started
        if self.run.writes and time.monotonic() - self.plotted_at > _PLOT_SECONDS:
            self._plot()
        self.saved_at = self.logged_at = time.monotonic()

    def _plot(self) -> None:
        plot_curves(self.run.history(), self.run.folder / "curves.png")
        self.plotted_at = time.monotonic()

    def _finish(self) -> dict[str, float]:
        self._plot()
        require(self.best, "validation never gave a finite score. Try a lower --lr")
        folder = self.run.folder / "best"
        require(folder.exists(), f"the run is complete, but {folder} is gone; its last weights are in last/")
        best = load(folder).to(self.device)
        ours = best.config == self.model.config and best.card.label_ids == list(self.model.card.label_ids)
        require(ours, f"the run is complete, but {folder} holds another model; its last weights are in last/")
        if start := next((line for line in self.run.history() if line["step"] == 0 and "val_score" in line), None):
            before = {name[4:]: value for name, value in start.items() if name.startswith("val_")}
            log.info(f"before training: {summary(before)}")
        scored = load(self.run.folder / SCORED).to(self.device) if "delivered" in self.best else best
        with self._validating(scored) as batches:
            if final := self.objective.report(scored, batches, self.data.val, self.run.folder):
                self.run.log(self.stepper.step, **final)
        if self.config.importance:
            for name, weight in best.named_parameters():
                weight.requires_grad = self.stepper.weights[name].requires_grad
            write_importance(self.objective, best, self.data.train, self.config)
        scores = {name: value for name, value in self.best.items() if name != "delivered"}
        if "delivered" in self.best:
            log.info(f"scored at step {self.join:,}, before the held-out samples joined: {summary(scores)}")
            log.info(f"best, from step {self.steps:,}, has learned from all the samples; in {folder}")
        else:
            log.info(f"best, from step {scores['step']:,}: {summary(scores)}; in {folder}")
        if not scores["step"]:
            log.warning(f"training did not improve on its start, so {folder} is still the starting model")
        return scores


def default_workers(device: torch.device) -> int:
    """On a CPU the model needs the cores, and a worker that interrupts one of them stalls all."""
    cores = max(core_count() // world.local_size(), 1)
    return cores // 4 if device.type == "cpu" else min(cores - 1, 16)


def summary(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if name not in ("score", "step"))
