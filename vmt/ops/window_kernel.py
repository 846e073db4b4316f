"""A Triton kernel for attention within small windows, with a bias that all pictures share.

torch's flash kernel takes no bias, and its other kernels need the bias repeated for every picture.
Here one program holds a whole window, and sums the bias's gradient over pictures before it writes it.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_PICTURES_PER_PROGRAM = 8


@triton.jit
def _tile(window: Any, head: Any, strides: Any, rows: Any, columns: Any) -> Any:
    return window.to(tl.int64) * strides[0] + head * strides[1] + rows[:, None] * strides[2] + columns[None, :]


@triton.jit
def _weights(query: Any, key: Any, bias: Any, scale: Any) -> Any:
    scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale + bias
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    return weights / tl.sum(weights, 1)[:, None]


@triton.jit
def _attend(
    queries: Any,
    keys: Any,
    values: Any,
    biases: Any,
    outputs: Any,
    to_queries: Any,
    to_keys: Any,
    to_values: Any,
    to_biases: Any,
    strides: Any,
    out_strides: Any,
    scale: Any,
    windows: Any,
    period: Any,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    REPEATS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Forward, it writes `outputs`. Backward, it reads their gradient from there, and computes the weights again."""
    place, head = tl.program_id(0) % period, tl.program_id(1)
    first = tl.program_id(0) // period * REPEATS
    rows, columns = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    real = rows < TOKENS
    pairs = ((place * tl.num_programs(1) + head) * TOKENS + rows[:, None]) * TOKENS + rows[None, :]
    bias = tl.load(biases + pairs, real[:, None] & real[None, :], other=0.0).to(tl.float32)
    bias = tl.where(real[None, :], bias, float("-inf"))
    to_bias = tl.zeros((ROWS, ROWS), tl.float32)
    for repeat in range(REPEATS):
        window = (first + repeat) * period + place
        inside = real[:, None] & (columns < WIDTH)[None, :] & (window < windows)
        at, out_at = _tile(window, head, strides, rows, columns), _tile(window, head, out_strides, rows, columns)
        query, key = tl.load(queries + at, inside, other=0.0), tl.load(keys + at, inside, other=0.0)
        value = tl.load(values + at, inside, other=0.0)
        weights = _weights(query, key, bias, scale)
        if BACKWARD:
            slope = tl.load(outputs + out_at, inside, other=0.0)
            to_weights = tl.dot(slope, tl.trans(value), input_precision="ieee")
            to_scores = weights * (to_weights - tl.sum(weights * to_weights, 1)[:, None])
            to_bias += to_scores
            scaled = (to_scores * scale).to(query.dtype)
            tl.store(to_queries + out_at, tl.dot(scaled, key, input_precision="ieee"), inside)
            tl.store(to_keys + out_at, tl.dot(tl.trans(scaled), query, input_precision="ieee"), inside)
            mixing = tl.trans(weights.to(slope.dtype))
            tl.store(to_values + out_at, tl.dot(mixing, slope, input_precision="ieee"), inside)
        else:
            tl.store(outputs + out_at, tl.dot(weights.to(value.dtype), value, input_precision="ieee"), inside)
    if BACKWARD:
        tl.atomic_add(to_biases + pairs, to_bias, real[:, None] & real[None, :])


def _by_token(like: Tensor) -> Tensor:
    """Empty, and laid out as the linear layers on either side want it."""
    return like.new_empty(like.transpose(1, 2).shape).transpose(1, 2)


def _launch(inputs: tuple[Tensor, ...], output: Tensor, slopes: list[Tensor] | None, scale: float) -> None:
    query, bias = inputs[0], inputs[3]
    (windows, heads, tokens, width), period = query.shape, len(bias)
    repeats = _PICTURES_PER_PROGRAM if slopes else 1
    grid = period * triton.cdiv(windows // period, repeats), heads
    tile = [max(16, triton.next_power_of_2(side)) for side in (tokens, width)]
    shapes = query.stride()[:3], output.stride()[:3], scale, windows, period, tokens, width, *tile
    _attend[grid](*inputs, output, *(slopes or [output] * 4), *shapes, repeats, bool(slopes))


class _WindowAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(query, key, value, bias)
        ctx.scale, output = scale, _by_token(query)
        _launch((query, key, value, bias), output, None, scale)
        return output

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        *heads, bias = ctx.saved_tensors
        slopes = [*map(_by_token, heads), torch.zeros_like(bias, dtype=torch.float32)]
        _launch(ctx.saved_tensors, slope.transpose(1, 2).contiguous().transpose(1, 2), slopes, ctx.scale)
        return *slopes[:3], slopes[3].to(bias.dtype), None


def window_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """`plain_attention`, where `bias` is (a picture's windows or 1, heads or 1, tokens, tokens)."""
    if not (query.stride() == key.stride() == value.stride() and query.stride(3) == 1):
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    bias = bias.expand(-1, *query.shape[1:3], -1).contiguous()
    return _WindowAttention.apply(query, key, value, bias, scale)
