"""Flash attention (Dao 2023) for a few hundred tokens, with queries, keys and values in one tensor.

The last tile is only as large as the tokens that are left, so 197 count as 208 and not as 256. The gradients are
written where the projection's backward pass reads them.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from vmt.ops.gpu.tiles import load_rows, store_rows

MOST_TOKENS = 320
_LOG2_E = tl.constexpr(1.4426950408889634)
_TILES = {"output": (64, 64, 4, 2), "queries": (64, 64, 4, 2), "keys": (64, 32, 4, 3)}
"""For each pass: a program's own rows, the rows of a step, and Triton's warps and stages."""


@triton.jit
def _output_step(query: tl.tensor, state: tl.tuple, at: tl.tuple, rows: tl.tensor, LAST: tl.constexpr) -> tl.tuple:
    mixed, top, total = state
    packed, biases, tokens, inner, scale = at
    scores = tl.dot(query, load_rows(packed + inner, rows, tokens, 3 * inner, query.shape[1]).T) * (scale * _LOG2_E)
    if biases is not None:
        scores += tl.load(biases + rows, rows < tokens, other=0.0).to(tl.float32)[None, :] * _LOG2_E
    if LAST:
        scores = tl.where(rows[None, :] < tokens, scores, float("-inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights, kept = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    value = load_rows(packed + 2 * inner, rows, tokens, 3 * inner, query.shape[1])
    return tl.dot(weights.to(query.dtype), value, mixed * kept[:, None]), new_top, total * kept + tl.sum(weights, 1)


@triton.jit
def _place(tokens: tl.tensor, heads: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    """This program's sample and head as one number, its rows, and where they start in the packed and the output."""
    pair, block = tl.program_id(0) // tl.cdiv(tokens, ROWS), tl.program_id(0) % tl.cdiv(tokens, ROWS)
    start, column = (pair // heads).to(tl.int64) * tokens * heads * WIDTH, pair % heads * WIDTH
    return pair, block * ROWS + tl.arange(0, ROWS), 3 * start + column, start + column


@triton.jit
def _attend(
    packed: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    log_sums: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    heads: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    REST: tl.constexpr,
) -> None:
    pair, rows, start, out_start = _place(tokens, heads, WIDTH, ROWS)
    inner, whole = heads * WIDTH, tokens // STEP * STEP
    if biases is not None:
        biases += pair // heads * tokens
    query = load_rows(packed + start, rows, tokens, 3 * inner, WIDTH)
    state = tl.zeros((ROWS, WIDTH), tl.float32), tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, whole, STEP):
        state = _output_step(
            query, state, (packed + start, biases, tokens, inner, scale), first + tl.arange(0, STEP), False
        )
    mixed, top, total = _output_step(
        query, state, (packed + start, biases, tokens, inner, scale), whole + tl.arange(0, REST), True
    )
    store_rows(outputs + out_start, rows, tokens, inner, mixed * (1 / total)[:, None])
    tl.store(log_sums + pair * tokens + rows, top + tl.log2(total), rows < tokens)


@triton.jit
def _query_step(own: tl.tuple, grad_query: tl.tensor, at: tl.tuple, rows: tl.tensor, LAST: tl.constexpr) -> tl.tensor:
    query, grad, log_sum, delta = own
    packed, tokens, inner, scale = at
    key = load_rows(packed + inner, rows, tokens, 3 * inner, query.shape[1])
    value = load_rows(packed + 2 * inner, rows, tokens, 3 * inner, query.shape[1])
    weights = tl.exp2(tl.dot(query, key.T) * (scale * _LOG2_E) - log_sum[:, None])
    if LAST:
        weights = tl.where(rows[None, :] < tokens, weights, 0.0)
    return tl.dot((weights * (tl.dot(grad, value.T) - delta[:, None])).to(key.dtype), key, grad_query)


@triton.jit
def _key_step(own: tl.tuple, state: tl.tuple, at: tl.tuple, per_query: tl.tuple, rows: tl.tensor) -> tl.tuple:
    key, value = own
    packed, tokens, inner, scale = at
    grads, log_sums, deltas = per_query
    query = load_rows(packed, rows, tokens, 3 * inner, key.shape[1])
    grad = load_rows(grads, rows, tokens, inner, key.shape[1])
    weights = tl.exp2(tl.dot(key, query.T) * (scale * _LOG2_E) - tl.load(log_sums + rows, rows < tokens, 0.0)[None, :])
    grad_scores = weights * (tl.dot(value, grad.T) - tl.load(deltas + rows, rows < tokens, 0.0)[None, :])
    return tl.dot(grad_scores.to(key.dtype), query, state[0]), tl.dot(weights.to(key.dtype), grad, state[1])


@triton.jit
def _attend_backward(
    packed: tl.tensor,
    outputs: tl.tensor,
    grads: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    grad_packed: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    heads: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    REST: tl.constexpr,
) -> None:
    """With `outputs`, it writes the queries' gradients and `deltas`. Without, those of the keys and values."""
    pair, rows, start, out_start = _place(tokens, heads, WIDTH, ROWS)
    inner, whole, zeros = heads * WIDTH, tokens // STEP * STEP, tl.zeros((ROWS, WIDTH), tl.float32)
    at = packed + start, tokens, inner, scale
    per_query = grads + out_start, log_sums + pair * tokens, deltas + pair * tokens
    if outputs is not None:
        grad = load_rows(per_query[0], rows, tokens, inner, WIDTH)
        delta = tl.sum(grad.to(tl.float32) * load_rows(outputs + out_start, rows, tokens, inner, WIDTH), 1)
        tl.store(per_query[2] + rows, delta, rows < tokens)
        query = load_rows(packed + start, rows, tokens, 3 * inner, WIDTH)
        own, grad_query = (query, grad, tl.load(per_query[1] + rows, rows < tokens, 0.0), delta), zeros
        for first in range(0, whole, STEP):
            grad_query = _query_step(own, grad_query, at, first + tl.arange(0, STEP), False)
        grad_query = _query_step(own, grad_query, at, whole + tl.arange(0, REST), True)
        store_rows(grad_packed + start, rows, tokens, 3 * inner, grad_query * scale)
    else:
        key = load_rows(packed + start + inner, rows, tokens, 3 * inner, WIDTH)
        value, state = load_rows(packed + start + 2 * inner, rows, tokens, 3 * inner, WIDTH), (zeros, zeros)
        for first in range(0, whole, STEP):
            state = _key_step((key, value), state, at, per_query, first + tl.arange(0, STEP))
        state = _key_step((key, value), state, at, per_query, whole + tl.arange(0, REST))
        store_rows(grad_packed + start + inner, rows, tokens, 3 * inner, state[0] * scale)
        store_rows(grad_packed + start + 2 * inner, rows, tokens, 3 * inner, state[1])


def _launch(kernel: Any, name: str, scale: float, packed: Tensor, *tensors: Tensor | None) -> None:
    (batch, tokens, _, heads, width), (rows, step, warps, stages) = packed.shape, _TILES[name]
    sizes = tokens, heads, width, rows, step, max(16, triton.next_power_of_2(tokens % step))
    programs = batch * heads * triton.cdiv(tokens, rows)
    kernel[programs,](packed.contiguous(), *tensors, scale, *sizes, num_warps=warps, num_stages=stages)


def _outputs(packed: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    batch, tokens, _, heads, width = packed.shape
    return packed.new_empty(batch, tokens, heads * width), packed.new_empty(batch, heads, tokens, dtype=torch.float32)


@torch.library.custom_op("vmt::short_attention", mutates_args=())
def short_attention(packed: Tensor, bias: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """`plain_attention`, from (batch, tokens, 3, heads, head_width) to (batch, tokens, width), and softmax's log-sums.

    A `bias` is (batch, tokens), for each key. With one, there are no gradients.
    """
    outputs = _outputs(packed)
    _launch(_attend, "output", scale, packed, None if bias is None else bias.contiguous(), *outputs)
    return outputs


@torch.library.custom_op("vmt::short_attention_backward", mutates_args=())
def _backward(packed: Tensor, output: Tensor, log_sums: Tensor, grad: Tensor, scale: float) -> Tensor:
    shared = grad.contiguous(), log_sums, torch.empty_like(log_sums), packed.new_empty(packed.shape)
    _launch(_attend_backward, "queries", scale, packed, output, *shared)
    _launch(_attend_backward, "keys", scale, packed, None, *shared)
    return shared[-1]


def _save(ctx: Any, inputs: tuple[Tensor, Tensor | None, float], output: tuple[Tensor, Tensor]) -> None:
    assert inputs[1] is None, "with a bias, short_attention has no gradients"
    ctx.save_for_backward(inputs[0], *output)
    ctx.scale = inputs[2]


short_attention.register_fake(_outputs)
_backward.register_fake(lambda packed, *_: packed.new_empty(packed.shape))
short_attention.register_autograd(
    lambda ctx, grad, _: (_backward(*ctx.saved_tensors, grad, ctx.scale), None, None), setup_context=_save
)
