"""The Muon optimizer."""

from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from vmt.base.hardware import pick_precision
from vmt.train.team import Team


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Bring the singular values of (count, rows, columns) near one, by a Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    # torch's and timm's Muon always work in bf16, which some CPUs only emulate.
    x = (x.mT if tall else x).to(pick_precision(x.device)).contiguous()
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


class Muon(torch.optim.AdamW):
    """Orthogonalized momentum (Jordan et al. 2024) for groups marked `muon`; AdamW for the others.

    Updates are scaled to the size of AdamW's, so that one rate and one weight decay serve both.
    """

    MOMENTUM = 0.95
    team = Team()
    weights: Mapping[Tensor, Tensor] = MappingProxyType({})
    """For each tensor that it updates, the weight that this is a shard of."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("muon"):
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        like = self.weights.get(parameter, parameter)
                        by_shape[like.shape, getattr(like, "placements", None)].append(parameter)
                for parameters in by_shape.values():
                    self._update(parameters, group["lr"], group["weight_decay"])
        super().step()

    def _update(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        gradient = torch.stack([parameter.grad for parameter in parameters])
        # As in torch's fused optimizers, `found_inf` skips the step without asking the device about it.
        taken = 1 - getattr(self, "found_inf", gradient.new_zeros(()))
        gradient.nan_to_num_(0, 0, 0)
        for parameter in parameters:
            parameter.grad = None  # so that AdamW passes over it
            if not self.state[parameter]:
                self.state[parameter] = {"momentum": torch.zeros_like(parameter), "step": taken.new_zeros(())}
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        momentum = torch.stack(momenta).lerp_(gradient, (1 - self.MOMENTUM) * taken)
        torch._foreach_copy_(momenta, list(momentum))
        like = self.weights.get(parameters[0], parameters[0])
        update = gradient.lerp_(momentum, self.MOMENTUM)
        if hasattr(like, "placements"):
            update = torch.stack([self.team.whole(each, like) for each in update])
        update = orthogonalize(update)
        update *= -lr * 0.2 * max(update.shape[1:]) ** 0.5 * taken
        torch._foreach_mul_(parameters, 1 - lr * weight_decay * taken)
        torch._foreach_add_(parameters, [self.team.part(each, like) for each in update])
