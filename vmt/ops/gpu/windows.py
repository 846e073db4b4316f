"""Attention within up to 64 tokens, such as a window's, with a bias that all pictures share.

torch's flash kernel takes no bias, its others need the bias repeated for every picture, and all pad to 128 tokens.
Here one program holds a whole window, and sums the bias's gradient over pictures before it writes it.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from vmt.ops.gpu.tiles import load_rows, store_rows

MOST_TOKENS = 64
_PICTURES_PER_PROGRAM = 8
_WARPS, _STAGES = 4, 2


@triton.jit
def _attend(
    packed: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    grad_packed: tl.tensor,
    grad_biases: tl.tensor,
    scale: tl.tensor,
    windows: tl.tensor,
    period: tl.tensor,
    tokens: tl.tensor,
    heads: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    REPEATS: tl.constexpr,
) -> None:
    """Forward, it writes `outputs`. Backward, it reads their gradient from there, and computes the weights again."""
    group, head, inner = tl.program_id(0) // heads, tl.program_id(0) % heads, heads * WIDTH
    rows = tl.arange(0, ROWS)
    pairs = (rows[:, None] * tokens + rows[None, :]), (rows[:, None] < tokens) & (rows[None, :] < tokens)
    bias = tl.where(rows[None, :] < tokens, 0.0, float("-inf"))
    if biases is not None:
        bias += tl.load(biases + (group % period * heads + head) * tokens * tokens + pairs[0], pairs[1], other=0.0)
    grad_bias = tl.zeros((ROWS, ROWS), tl.float32)
    for repeat in range(REPEATS):
        window = (group // period * REPEATS + repeat) * period + group % period
        count, start = tl.where(window < windows, tokens, 0), window.to(tl.int64) * tokens * inner
        at, out_at = 3 * start + head * WIDTH, start + head * WIDTH
        query = load_rows(packed + at, rows, count, 3 * inner, WIDTH)
        key = load_rows(packed + at + inner, rows, count, 3 * inner, WIDTH)
        value = load_rows(packed + at + 2 * inner, rows, count, 3 * inner, WIDTH)
        scores = tl.dot(query, key.T) * scale + bias
        weights = tl.exp(scores - tl.max(scores, 1)[:, None])
        weights *= 1 / tl.sum(weights, 1)[:, None]
        if grad_packed is None:
            store_rows(outputs + out_at, rows, count, inner, tl.dot(weights.to(value.dtype), value))
        else:
            grad = load_rows(outputs + out_at, rows, count, inner, WIDTH)
            grad_weights = tl.dot(grad, value.T)
            grad_scores = weights * (grad_weights - tl.sum(weights * grad_weights, 1)[:, None])
            grad_bias += grad_scores
            scaled = (grad_scores * scale).to(query.dtype)
            store_rows(grad_packed + at, rows, count, 3 * inner, tl.dot(scaled, key))
            store_rows(grad_packed + at + inner, rows, count, 3 * inner, tl.dot(scaled.T, query))
            store_rows(grad_packed + at + 2 * inner, rows, count, 3 * inner, tl.dot(weights.to(grad.dtype).T, grad))
    if grad_biases is not None:
        tl.store(grad_biases + tl.program_id(0).to(tl.int64) * tokens * tokens + pairs[0], grad_bias, pairs[1])


def _groups(packed: Tensor, bias: Tensor | None) -> tuple[int, int]:
    """How many programs share the pictures, and the windows in a picture."""
    period = 1 if bias is None else bias.shape[0]
    return (packed.shape[0] // period + _PICTURES_PER_PROGRAM - 1) // _PICTURES_PER_PROGRAM, period


def _launch(packed: Tensor, bias: Tensor | None, scale: float, *tensors: Tensor | None) -> None:
    (windows, tokens, _, heads, width), (groups, period) = packed.shape, _groups(packed, bias)
    bias = None if bias is None else bias.expand(-1, heads, tokens, -1).contiguous()
    sizes = windows, period, tokens, heads, width, max(16, triton.next_power_of_2(tokens)), _PICTURES_PER_PROGRAM
    _attend[groups * period * heads,](
        packed.contiguous(), bias, *tensors, scale, *sizes, num_warps=_WARPS, num_stages=_STAGES
    )


def _output(packed: Tensor, *_: object) -> Tensor:
    return packed.new_empty(*packed.shape[:2], packed.shape[3] * packed.shape[4])


def _gradients(packed: Tensor, bias: Tensor | None, scale: float, grad: Tensor, of_bias: bool) -> tuple[Tensor, Tensor]:
    (_, tokens, _, heads, _), (groups, period) = packed.shape, _groups(packed, bias)
    parts = packed.new_empty(groups if of_bias else 0, period, heads, tokens, tokens, dtype=torch.float32)
    return packed.new_empty(packed.shape), parts


@torch.library.custom_op("vmt::window_attention", mutates_args=())
def window_attention(packed: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """`plain_attention`, from (batch, tokens, 3, heads, head_width) to (batch, tokens, width).

    `bias` is (a picture's windows or 1, heads or 1, tokens or 1, tokens).
    """
    _launch(packed, bias, scale, output := _output(packed), None, None)
    return output


@torch.library.custom_op("vmt::window_attention_backward", mutates_args=())
def _backward(packed: Tensor, bias: Tensor | None, scale: float, grad: Tensor, of_bias: bool) -> tuple[Tensor, Tensor]:
    grad_packed, parts = _gradients(packed, bias, scale, grad, of_bias)
    _launch(packed, bias, scale, grad.contiguous(), grad_packed, parts if of_bias else None)
    return grad_packed, parts


def _save(ctx: Any, inputs: tuple[Tensor, Tensor | None, float], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.scale = inputs[2]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (packed, bias), of_bias = ctx.saved_tensors, ctx.needs_input_grad[1]
    grad_packed, parts = _backward(packed, bias, ctx.scale, grad, of_bias)
    return grad_packed, parts.sum(0).sum_to_size(bias.shape).to(bias.dtype) if of_bias else None, None


window_attention.register_fake(_output)
_backward.register_fake(_gradients)
window_attention.register_autograd(_differentiate, setup_context=_save)
