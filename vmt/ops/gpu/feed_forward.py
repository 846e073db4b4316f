"""A feed-forward layer whose activation is computed inside its matmuls, which saves three passes over the hidden units.

Each activation is `x * sigmoid(x * (a + b * x**2 + c * x**4))`. The forward pass stores its slope, so that the
backward pass only multiplies.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

CURVES = {
    "gelu": (1.5950158, 0.0740113, -0.000703034),  # within 3e-5 of it
    "gelu_tanh": (1.5957691, 0.0713548, 0.0),
    "quick_gelu": (1.702, 0.0, 0.0),
    "silu": (1.0, 0.0, 0.0),
}
_TILE = 128, 128, 64, 4, 3


@triton.jit
def _matmul(
    inputs: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    slopes: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    units: tl.tensor,
    CURVE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """With a `CURVE`, it activates, and writes any `slopes`. Without, it multiplies by them, and sums the columns."""
    tile = tl.program_id(0) // tl.cdiv(units, COLUMNS)
    rows = (tile * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    columns, inner = tl.program_id(0) % tl.cdiv(units, COLUMNS) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, STEP)
    inputs += (rows % count)[:, None] * width + inner[None, :]
    weights += (columns % units)[None, :] * width + inner[:, None]
    y = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, width, STEP):
        left = inner < width - first
        y = tl.dot(tl.load(inputs + first, left[None, :], 0.0), tl.load(weights + first, left[:, None], 0.0), y)
    at, inside = rows[:, None] * units + columns[None, :], (rows < count)[:, None] & (columns < units)[None, :]
    if CURVE is None:
        y *= tl.load(slopes + at, inside, 0.0)
        tl.store(sums + tile * units + columns, tl.sum(y, 0), columns < units)
    else:
        y += tl.load(biases + columns, columns < units)[None, :]
        square = tl.minimum(y * y, 36.0)  # beyond this the gate is 0 or 1, and the polynomial would turn
        gate = tl.sigmoid(y * (CURVE[0] + square * (CURVE[1] + square * CURVE[2])))
        y *= gate
        if slopes is not None:
            steepness = CURVE[0] + square * (3 * CURVE[1] + square * (5 * CURVE[2]))
            tl.store(slopes + at, gate + (y - y * gate) * steepness, inside)
    tl.store(outputs + at, y, inside)


def _launch(curve: str | None, x: Tensor, weight: Tensor, *tensors: Tensor | None) -> None:
    rows, columns, step, warps, stages = _TILE
    grid = (triton.cdiv(len(x), rows) * triton.cdiv(len(weight), columns),)
    sizes = *x.shape, len(weight), curve and CURVES[curve], rows, columns, step
    _matmul[grid](x.contiguous(), weight.contiguous(), *tensors, *sizes, num_warps=warps, num_stages=stages)


def _hidden(x: Tensor, weight: Tensor, bias: Tensor, curve: str, tracked: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[0], len(weight)), x.new_empty(x.shape[0] if tracked else 0, len(weight))


@torch.library.custom_op("vmt::activated", mutates_args=())
def activated(x: Tensor, weight: Tensor, bias: Tensor, curve: str, tracked: bool) -> tuple[Tensor, Tensor]:
    """The activation of a linear layer on (rows, width) and, if it is `tracked`, its slopes."""
    hidden, slopes = _hidden(x, weight, bias, curve, tracked)
    _launch(curve, x, weight, bias, hidden, slopes if tracked else None, None)
    return hidden, slopes


def _gradients(grad: Tensor, weight: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    tiles = (slopes.shape[0] + _TILE[0] - 1) // _TILE[0]
    return torch.empty_like(slopes), slopes.new_empty(tiles, len(weight), dtype=torch.float32)


@torch.library.custom_op("vmt::before_activation", mutates_args=())
def _before_activation(grad: Tensor, weight: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient there, and its sums over each tile of rows."""
    before, sums = _gradients(grad, weight, slopes)
    _launch(None, grad, weight, None, before, slopes, sums)
    return before, sums


activated.register_fake(_hidden)
_before_activation.register_fake(_gradients)


class FeedForward(torch.autograd.Function):
    """On (rows, width), without the second layer's bias. `bias` is in fp32, and the rest in half precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, up: Tensor, bias: Tensor, down: Tensor, curve: str) -> Tensor:
        hidden, slopes = activated(x, up, bias, curve, True)
        ctx.save_for_backward(x, up, down, hidden, slopes)
        return F.linear(hidden, down)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, up, down, hidden, slopes = ctx.saved_tensors
        before, sums = _before_activation(grad, down.T.contiguous(), slopes)
        return before @ up, before.T @ x, sums.sum(0), grad.T @ hidden, None
