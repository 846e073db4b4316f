"""One optimizer step, and all the state that steps change."""

import copy
import math
from typing import Any

import torch

from vmt.base.hardware import seed_device
from vmt.data.batches import Batch, derive_seed
from vmt.nn.stack import Block
from vmt.train.objective import Metrics, Objective, rows_of
from vmt.train.optimizers import rate_share
from vmt.train.settings import Settings


class Stepper:
    """Nothing here waits for the device: a step that is not finite is skipped by a flag on it."""

    def __init__(self, objective: Objective, optimizer: torch.optim.Optimizer, settings: Settings, steps: int) -> None:
        self.objective, self.optimizer, self.settings, self.steps = objective, optimizer, settings, steps
        self.model = objective.model
        device = self.model.device
        self.step = 0
        self.parts = 1
        self.average = copy.deepcopy(self.model).requires_grad_(False) if settings.average else None
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.model.precision == torch.float16)
        self.skipped_in_a_row = torch.zeros((), device=device)
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        self._trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def compile(self) -> None:
        """Block by block, so that alike blocks share one compilation."""
        for block in self.model.modules():
            if isinstance(block, Block):
                block.compile()

    def take(self, batch: Batch) -> Metrics:
        share = rate_share(self.step, self.steps, self.settings.warmup, self.settings.schedule)
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = peak * share
        # Each step's draws come from its number, so there is no generator's state to save.
        seed_device(self.model.device, derive_seed(self.settings.seed, self.step))
        self.step += 1
        if not batch:
            return {}
        metrics = self.objective.backward(batch, math.ceil(rows_of(batch) / self.parts), self.scaler.scale)
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._trained, self.settings.clip or 1e30, foreach=True)
        skip = ~(norm + metrics["loss"]).isfinite()
        if getattr(self.optimizer, "_step_supports_amp_scaling", False):
            self.optimizer.found_inf = skip.float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not skip:
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * skip
        if self.average:
            # Early on, a long memory would hold mostly the starting weights.
            decay = min(self.settings.average, self.step / (self.step + 9))
            with torch.no_grad():
                torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), 1 - decay)
        return metrics | {"grad_norm": norm, "skipped": skip.float()}

    @property
    def lr(self) -> float:
        return max(group["lr"] for group in self.optimizer.param_groups)

    def state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {"step": self.step, "skipped_in_a_row": self.skipped_in_a_row, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.skipped_in_a_row.copy_(state["skipped_in_a_row"])
        for name, part in self._parts().items():
            if state[name]:  # the scaler has none if the run began in another precision
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler, "average": self.average}
        return {name: part for name, part in parts.items() if part is not None}
