"""One optimizer step, and all the state that steps change."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from vmt.base import world
from vmt.base.console import log
from vmt.base.errors import require
from vmt.base.hardware import seed_device
from vmt.base.transfers import has_streams
from vmt.data.batches import Batch, derive_seed, rows_of
from vmt.infer.replaying import Replayed, has_graphs
from vmt.models.base import Model
from vmt.passes.checkpointing import checkpoint_blocks
from vmt.passes.compiling import compile_blocks, why_not_compilable
from vmt.train.ewc import anchors_for
from vmt.train.muon import Muon
from vmt.train.objective import Metrics, Objective
from vmt.train.optimizers import lr_factor
from vmt.train.settings import Settings

_STEPS_WORTH_COMPILING = 2000


class Stepper:
    """Nothing here waits for the device: a step that is not finite is skipped by a flag on it.

    The optimizer works on plain tensors: the values of each weight that this process holds.
    """

    def __init__(
        self,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        settings: Settings,
        steps: int,
        sample: Batch | None = None,
    ) -> None:
        self.objective, self.optimizer, self.settings, self.steps = objective, optimizer, settings, steps
        self.model, self.team = objective.model, objective.team
        self.step, self.micro_batches = 0, 1
        self.scaler = torch.amp.GradScaler(self.model.device.type, enabled=self.model.precision == torch.float16)
        self.skipped_in_a_row = torch.zeros((), device=self.model.device)
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        self._shell = _with_weights(self.model, lambda name, weight: weight.to("meta"))
        anchors = anchors_for(self.model, settings)
        names = {weight: name for name, weight in self.model.named_parameters()}
        self._trained = [names[weight] for group in optimizer.param_groups for weight in group["params"]]

        self.team.arrange(self.model, self._rewrite, sample or {})
        self.weights: dict[str, Tensor] = dict(self.model.named_parameters())
        self.own = {name: self.team.own(weight) for name, weight in self.weights.items()}
        for group in optimizer.param_groups:
            group["params"] = [self.own[names[weight]] for weight in group["params"]]
        if isinstance(optimizer, Muon):
            optimizer.team, optimizer.weights = self.team, {self.own[name]: self.weights[name] for name in self.own}
        self.ema = {name: self.own[name].clone() for name in self._trained} if settings.average else {}
        self._anchors = {
            name: [self.team.part(each, self.weights[name]) for each in pair] for name, pair in anchors.items()
        }
        self._names: list[str] = []
        self._replayed: Replayed[tuple[Metrics, dict[str, Tensor]]] | None = None
        if settings.compile == "graphs":
            self.replay_steps()

    def _rewrite(self) -> None:
        if self.settings.checkpointing:
            checkpoint_blocks(self.model)
        if self._compiles():
            compile_blocks(self.model)
            teacher = self.objective.teacher
            if teacher and teacher.device.type != "cpu":  # on a CPU, its back end has lowered it
                compile_blocks(teacher)

    def _compiles(self) -> bool:
        how, device = self.settings.compile, self.model.device
        if how == "off" or (how == "auto" and not (has_streams(device) and self.steps >= _STEPS_WORTH_COMPILING)):
            return False
        if cause := why_not_compilable(device):
            require(how == "auto", f"--compile {how} does not work on {device.type} here ({cause}); leave the flag out")
            log.warning(f"training without torch.compile, which does not work here ({cause})")
        return not cause

    def replay_steps(self) -> None:
        """Run the forward and backward passes as a CUDA graph, where they can be one."""
        possible = has_graphs(self.model.device) and world.size() == 1 and self.objective.replayable
        if possible and not self.settings.checkpointing:  # that reads the generator's state, which a capture forbids
            self._replayed = Replayed(self._backward)

    def _backward(self, *tensors: Tensor) -> tuple[Metrics, dict[str, Tensor]]:
        """The metrics and gradients of a batch, given as its tensors."""
        batch, gradients = dict(zip(self._names, tensors, strict=True)), {}
        try:
            metrics = self.objective.backward(batch, math.ceil(rows_of(batch) / self.micro_batches), self.scaler.scale)
        finally:  # a capture that fails must leave none behind
            for name in self._trained:
                if (weight := self.weights[name]).grad is not None:
                    gradients[name], weight.grad = self.team.own(weight.grad).contiguous(), None
        return metrics, gradients

    def take(self, batch: Batch) -> Metrics:
        share = lr_factor(self.step, self.steps, self.settings.warmup, self.settings.schedule)
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = peak * share
        # Each step's draws come from its number, so there is no generator's state to save.
        seed_device(self.model.device, derive_seed(self.settings.seed, self.step, self.team.share[0]))
        self.step += 1
        if not (batch := self.team.begin(batch, self.micro_batches)):
            return {}
        self._names = list(batch)
        replayed = self._replayed if self.micro_batches == 1 else None  # a graph keeps memory that evaluation needs
        metrics, gradients = (replayed or self._backward)(*batch.values())
        metrics = {name: value.clone() for name, value in metrics.items()}
        norm = self._prepare(gradients)
        skip = ~(norm + metrics["loss"]).isfinite()
        if getattr(self.optimizer, "_step_supports_amp_scaling", False):
            self.optimizer.found_inf = skip.float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not skip:
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * skip
        if self.ema:
            # Early on, a long memory would hold mostly the starting weights.
            decay = min(self.settings.average, self.step / (self.step + 9))
            torch._foreach_lerp_(list(self.ema.values()), [self.own[name] for name in self.ema], 1 - decay)
        return metrics | {"grad_norm": norm, "skipped": skip.float()}

    def _prepare(self, gradients: dict[str, Tensor]) -> Tensor:
        """Hand them to the optimizer: unscaled, with any pull towards old weights, and clipped. Gives their norm."""
        for name, gradient in gradients.items():
            if self.team.sharded:  # FSDP2 moves a padded shard when it first runs
                self.own[name].data = self.team.own(self.weights[name])
            self.own[name].grad = gradient
        values, like = list(gradients.values()), [self.weights[name] for name in gradients]
        if self.scaler.is_enabled():  # an overflow in one process's shard must lower the scale of all
            values[0] += 0 * self.team.norm(values, like)
            self.scaler.unscale_(self.optimizer)
        for name, (start, stiffness) in self._anchors.items():
            if name in gradients:
                gradients[name].addcmul_(stiffness, self.own[name] - start)
        norm = self.team.norm(values, like)
        torch._foreach_mul_(values, ((self.settings.clip or 1e30) / (norm + 1e-6)).clamp(max=1))
        return norm

    @property
    def lr(self) -> float:
        return self.settings.lr * lr_factor(self.step - 1, self.steps, self.settings.warmup, self.settings.schedule)

    def whole_model(self, averaged: bool = False) -> Model:
        """An ordinary model, on every process. Where weights are not sharded, it shares them."""
        values = self.own | (self.ema if averaged else {})
        model = _with_weights(self._shell, lambda name, _: self.team.whole(values[name], self.weights[name]))
        for stale, current in zip(model.buffers(), self.model.buffers(), strict=True):
            stale.data = current
        return model.eval()

    def state(self) -> dict[str, Any]:
        held = {
            "model": self.own | dict(self.model.named_buffers()),
            "optimizer": self.optimizer.state_dict(),
            "average": self.ema,
        }
        counts = {"step": self.step, "skipped_in_a_row": self.skipped_in_a_row, "scaler": self.scaler.state_dict()}
        return counts | self._laid_out(held, self.team.spread)

    def restore(self, state: dict[str, Any]) -> None:
        """From whole tensors, however many processes wrote them."""
        self.step = state["step"]
        self.skipped_in_a_row.copy_(state["skipped_in_a_row"])
        if state["scaler"]:  # it has none if the run began in another precision
            self.scaler.load_state_dict(state["scaler"])
        held = self._laid_out(state, self.team.part)
        groups = [each | {"fused": self.optimizer.defaults.get("fused")} for each in held["optimizer"]["param_groups"]]
        self.optimizer.load_state_dict(held["optimizer"] | {"param_groups": groups})  # the device may be another
        for part, tensors in (("model", self.own | dict(self.model.named_buffers())), ("average", self.ema)):
            for name in tensors.keys() & held[part].keys():
                tensors[name].copy_(held[part][name])

    def _laid_out(self, state: dict[str, Any], change: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Any]:
        def changed(name: str, tensor: Any) -> Any:
            like_weight = name in self.weights and isinstance(tensor, Tensor) and tensor.ndim
            return change(tensor, self.weights[name]) if like_weight else tensor

        moments = {
            index: {kind: changed(self._trained[index], value) for kind, value in values.items()}
            for index, values in state["optimizer"]["state"].items()
        }
        tensors = {
            part: {name: changed(name, value) for name, value in state.get(part, {}).items()}
            for part in ("model", "average")
        }
        return tensors | {"optimizer": state["optimizer"] | {"state": moments}}


def _with_weights(model: Model, value: Callable[[str, Tensor], Tensor]) -> Model:
    weights = {id(each): nn.Parameter(value(name, each), each.requires_grad) for name, each in model.named_parameters()}
    return copy.deepcopy(model, weights)
