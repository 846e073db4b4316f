"""A Triton kernel for attention within small windows, with a bias that all pictures share.

torch's flash kernel takes no bias, and its other kernels need the bias repeated for every picture.
Here one program holds a whole window, and sums the bias's gradient over pictures before it writes it.

Triton's compiler evaluates a kernel's annotations, and knows only its own types.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_PICTURES_PER_PROGRAM = 8


@triton.jit
def _tile(window: tl.tensor, head: tl.tensor, strides: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return window.to(tl.int64) * strides[0] + head * strides[1] + rows[:, None] * strides[2] + columns[None, :]


@triton.jit
def _weights(query: tl.tensor, key: tl.tensor, bias: tl.tensor, scale: tl.tensor) -> tl.tensor:
    scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale + bias
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    return weights / tl.sum(weights, 1)[:, None]


@triton.jit
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    grad_queries: tl.tensor,
    grad_keys: tl.tensor,
    grad_values: tl.tensor,
    grad_biases: tl.tensor,
    strides: tl.tuple,
    out_strides: tl.tuple,
    scale: tl.tensor,
    windows: tl.tensor,
    period: tl.tensor,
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
    in_window = rows < TOKENS
    pairs = ((place * tl.num_programs(1) + head) * TOKENS + rows[:, None]) * TOKENS + rows[None, :]
    bias = tl.load(biases + pairs, in_window[:, None] & in_window[None, :], other=0.0).to(tl.float32)
    bias = tl.where(in_window[None, :], bias, float("-inf"))
    grad_bias = tl.zeros((ROWS, ROWS), tl.float32)
    for repeat in range(REPEATS):
        window = (first + repeat) * period + place
        inside = in_window[:, None] & (columns < WIDTH)[None, :] & (window < windows)
        at, out_at = _tile(window, head, strides, rows, columns), _tile(window, head, out_strides, rows, columns)
        query, key = tl.load(queries + at, inside, other=0.0), tl.load(keys + at, inside, other=0.0)
        value = tl.load(values + at, inside, other=0.0)
        weights = _weights(query, key, bias, scale)
        if BACKWARD:
            grad = tl.load(outputs + out_at, inside, other=0.0)
            grad_weights = tl.dot(grad, tl.trans(value), input_precision="ieee")
            grad_scores = weights * (grad_weights - tl.sum(weights * grad_weights, 1)[:, None])
            grad_bias += grad_scores
            scaled = (grad_scores * scale).to(query.dtype)
            tl.store(grad_queries + out_at, tl.dot(scaled, key, input_precision="ieee"), inside)
            tl.store(grad_keys + out_at, tl.dot(tl.trans(scaled), query, input_precision="ieee"), inside)
            mixing = tl.trans(weights.to(grad.dtype))
            tl.store(grad_values + out_at, tl.dot(mixing, grad, input_precision="ieee"), inside)
        else:
            tl.store(outputs + out_at, tl.dot(weights.to(value.dtype), value, input_precision="ieee"), inside)
    if BACKWARD:
        tl.atomic_add(grad_biases + pairs, grad_bias, in_window[:, None] & in_window[None, :])


def _by_token(like: Tensor) -> Tensor:
    """Empty, and laid out as the linear layers on either side want it."""
    return like.new_empty(like.transpose(1, 2).shape).transpose(1, 2)


def _launch(inputs: tuple[Tensor, ...], output: Tensor, grads: list[Tensor] | None, scale: float) -> None:
    query, bias = inputs[0], inputs[3]
    (windows, heads, tokens, width), period = query.shape, len(bias)
    repeats = _PICTURES_PER_PROGRAM if grads else 1
    grid = period * triton.cdiv(windows // period, repeats), heads
    tile = [max(16, triton.next_power_of_2(side)) for side in (tokens, width)]
    shapes = query.stride()[:3], output.stride()[:3], scale, windows, period, tokens, width, *tile
    stages = 1 if query.dtype == torch.float32 else 3  # with more, fp32 tiles outgrow the shared memory of an L4
    _attend[grid](*inputs, output, *(grads or [output] * 4), *shapes, repeats, bool(grads), num_stages=stages)


class _WindowAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(query, key, value, bias)
        ctx.scale, output = scale, _by_token(query)
        _launch((query, key, value, bias), output, None, scale)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *heads, bias = ctx.saved_tensors
        grads = [*map(_by_token, heads), torch.zeros_like(bias, dtype=torch.float32)]
        _launch(ctx.saved_tensors, grad.transpose(1, 2).contiguous().transpose(1, 2), grads, ctx.scale)
        return *grads[:3], grads[3].to(bias.dtype), None


def window_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """`plain_attention`, where `bias` is (a picture's windows or 1, heads or 1, tokens, tokens)."""
    if not (query.stride() == key.stride() == value.stride() and query.stride(3) == 1):
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    bias = bias.expand(-1, *query.shape[1:3], -1).contiguous()
    return _WindowAttention.apply(query, key, value, bias, scale)
