"""Cutting a grid of tokens into windows."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.ops.positions import Grid, grid_coordinates


@dataclass(frozen=True)
class Windows:
    """Padding, shifting and cutting as one gather, and its inverse as another."""

    shape: Grid
    count: int
    padded: bool
    gather: Tensor
    """(windows * window tokens): indices into the grid's tokens. One past the last means padding."""
    scatter: Tensor
    """(tokens): where each token of the grid went."""
    bias: Tensor | None
    """(windows, 1, window tokens, window tokens): parts tokens that only the shift brought together."""


def plan_windows(grid: Grid, size: int, shift: int, device: torch.device, apart: float = 100.0) -> Windows:
    """Along a side that one window covers, the window shrinks to it and does not shift.

    Scores between tokens that only the shift brought together fall by `apart`, which was finite in published training.
    """
    plan = _plan if torch.compiler.is_compiling() else _kept_plan  # a trace has no values
    return plan(grid, size, shift, device, apart)


def _plan(grid: Grid, size: int, shift: int, device: torch.device, apart: float) -> Windows:
    window = min(size, grid[0]), min(size, grid[1])
    shifts = [shift if side > size else 0 for side in grid]
    padded = -(-grid[0] // window[0]) * window[0], -(-grid[1] // window[1]) * window[1]
    at = grid_coordinates(padded, device).view(-1, window[0], padded[1] // window[1], window[1], 2)
    at = at.transpose(1, 2).flatten(2, 3).flatten(0, 1)
    down, across = at[..., 0] + shifts[0], at[..., 1] + shifts[1]
    row, column, tokens = down % padded[0], across % padded[1], grid[0] * grid[1]
    gather = torch.where((row < grid[0]) & (column < grid[1]), row * grid[1] + column, tokens).flatten()
    wrapped = 2 * (down >= padded[0]) + (across >= padded[1])
    bias = (wrapped[:, None, :, None] != wrapped[:, None, None]) * -apart if any(shifts) else None
    scatter = gather.new_zeros(tokens + 1).scatter(0, gather, torch.arange(len(gather), device=device))
    return Windows(window, len(at), padded != grid, gather, scatter[:tokens], bias)


# Outside inference mode, as training may reuse a plan that inference made.
_kept_plan = lru_cache(maxsize=64)(torch.inference_mode(False)(_plan))


class _Reorder(torch.autograd.Function):
    """The gradient of a gather is a sum, which is slow. That of a permutation is the inverse one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return x.index_select(1, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(1, *ctx.saved_tensors), None, None


def into_windows(x: Tensor, plan: Windows) -> Tensor:
    """(batch, tokens, width) to (batch, windows * window tokens, width)."""
    if plan.padded:
        return F.pad(x, (0, 0, 0, 1)).index_select(1, plan.gather)
    return _Reorder.apply(x, plan.gather, plan.scatter)


def out_of_windows(x: Tensor, plan: Windows) -> Tensor:
    return x.index_select(1, plan.scatter) if plan.padded else _Reorder.apply(x, plan.scatter, plan.gather)
