"""Which weights an optimizer takes at which rates, and the schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from vmt.base.hardware import make_current, pick_device
from vmt.models.base import Model
from vmt.nn.patches import Patches
from vmt.nn.stack import Block
from vmt.train.muon import Muon
from vmt.train.settings import Settings


def make_optimizer(model: Model, settings: Settings, rates: Mapping[str, float] | None = None) -> torch.optim.Optimizer:
    """Move the model to its device, and make AdamW or Muon for it. Only linear layers' weights decay.

    `rates` has factors for the learning rate of the weights whose names contain its keys.
    """
    make_current(device := pick_device(settings.device))
    model.to(device)
    matrices = {layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)}
    # Neighbouring pixels are so alike that AdamW learns little but colours from them, where Muon evens that out.
    hidden = {each for block in model.modules() if isinstance(block, Block | Patches) for each in block.parameters()}
    factors = {
        each: math.prod(factor for part, factor in (rates or {}).items() if part in name)
        for name, each in model.named_parameters()
    }
    groups = defaultdict(list)
    for parameter, depth in _layers_below_top(model).items():
        if parameter.requires_grad:
            matrix = parameter in matrices
            muon = settings.optimizer == "muon" and matrix and parameter in hidden
            groups[settings.lr * factors[parameter] * settings.layer_decay**depth, matrix, muon].append(parameter)
    described = [
        {"params": parameters, "lr": lr, "weight_decay": settings.weight_decay * matrix, "muon": muon}
        for (lr, matrix, muon), parameters in groups.items()
    ]
    kind = Muon if settings.optimizer == "muon" else torch.optim.AdamW
    return kind(described, betas=settings.betas, eps=settings.eps, fused=_has_fused_adamw(device))


def _has_fused_adamw(device: torch.device) -> bool:
    """One that skips a step when `found_inf` says so. That of MPS ignored it until June 2026."""
    weight = torch.zeros(1, device=device)
    weight.grad = torch.ones_like(weight)
    try:
        optimizer: Any = torch.optim.AdamW([weight], fused=True)
        optimizer.found_inf = torch.ones((), device=device)
        optimizer.step()
    except RuntimeError:
        return False
    return not weight.item()


def _layers_below_top(model: Model) -> dict[nn.Parameter, int]:
    """How many blocks lie between each parameter and its tower's output."""
    depths = dict.fromkeys(model.parameters(), 0)
    for tower in model.towers:
        blocks = [module for module in tower.modules() if isinstance(module, Block)]
        numbers = {each: number for number, block in enumerate(blocks, 1) for each in block.parameters()}
        number = 0
        for parameter in tower.parameters():  # in order of assembly, which is that of the forward pass
            number = numbers.get(parameter, number)
            after_last = parameter not in numbers and number == len(blocks)
            depths[parameter] = 0 if after_last else len(blocks) + 1 - number
    return depths


def lr_factor(step: int, steps: int, warmup: float, schedule: str = "cosine") -> float:
    """The share of the peak rate at `step`: a linear rise, then a fall."""
    rising = round(warmup if warmup >= 1 else warmup * steps)
    if step < rising:
        return (step + 1) / rising
    if schedule == "inverse_sqrt":
        return (max(rising, 1) / (step + 1)) ** 0.5
    fallen = (step - rising) / (steps - rising)
    return 1 - fallen if schedule == "linear" else 0.5 + 0.5 * math.cos(math.pi * fallen)
