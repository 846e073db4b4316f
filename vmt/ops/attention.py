"""Dense attention. Queries, keys and values are (batch, heads, tokens, head_width) throughout.

A `mask` is added to the scores, and broadcasts to (batch, heads, queries, keys). Its first
dimension may also divide the batch, and then repeats: one mask for each window of every picture.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Up to this many scores for each head, two bf16 matmuls beat torch's fused CPU kernel.
_FEW_SCORES = 640 * 640
_LOG2_E = 1.4426950408889634


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A boolean mask as one to add. It is finite, so that a query that sees nothing gives no NaN."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min / 2)


def causal_visibility(queries: int, keys: int, device: torch.device) -> Tensor:
    """(queries, keys), aligned bottom-right: the queries are the last tokens, as they are with a cache."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Keys or values that groups of heads share, repeated to match the queries."""
    groups = query.shape[1] // shared.shape[1]
    return shared if groups == 1 else shared[:, :, None].expand(-1, -1, groups, -1, -1).flatten(1, 2)


def _by_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """A view that `mask` broadcasts to."""
    return scores.unflatten(0, (-1, mask.shape[0] if mask.ndim == 4 else 1))


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """(batch, heads, queries, keys), each row summing to one."""
    scores = (query * scale) @ key.mT
    if mask is not None:
        scores = (_by_mask(scores, mask) + mask).flatten(0, 1)
    return scores.softmax(-1)


def plain_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, dropout: float = 0.0
) -> Tensor:
    return F.dropout(attention_weights(query, key, mask, scale), dropout, dropout > 0) @ value


class _Unshifted(torch.autograd.Function):
    """Gives the output, and the sums of the rows' exponentials."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        heads = query.shape[:2]
        query, key, value = (each.flatten(0, 1) for each in (query, key, value))
        if mask is None:
            scores = torch.baddbmm(query.new_zeros(()), query, key.mT, beta=0, alpha=scale * _LOG2_E)
        else:
            scores = query.new_empty(*heads, query.shape[1], key.shape[1])
            _by_mask(scores, mask).copy_(mask)
            scores = scores.flatten(0, 1).baddbmm_(query, key.mT, beta=_LOG2_E, alpha=scale * _LOG2_E)
        weights = scores.exp2_()
        sums = weights.sum(-1, keepdim=True).unflatten(0, heads)
        mixed = (weights @ value).unflatten(0, heads)
        # Laid out by token, as the output projection wants it.
        out = torch.div(mixed, sums, out=mixed.new_empty(mixed.transpose(1, 2).shape).transpose(1, 2))
        ctx.scale = scale
        ctx.save_for_backward(query, key, value, mask, weights, sums, out)
        ctx.mark_non_differentiable(sums)
        return out, sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, mask, weights, sums, out = ctx.saved_tensors
        heads, zero = out.shape[:2], query.new_zeros(())
        grad = torch.div(grad, sums, out=out.new_empty(out.shape))
        shared, grad = (grad * out).sum(-1, keepdim=True).flatten(0, 1), grad.flatten(0, 1)
        grad_scores = torch.baddbmm(shared, grad, value.mT, beta=-1).mul_(weights)
        grad_query = torch.baddbmm(zero, grad_scores, key, beta=0, alpha=ctx.scale)
        grad_key = torch.baddbmm(zero, grad_scores.mT, query, beta=0, alpha=ctx.scale)
        grad_mask = None
        if ctx.needs_input_grad[3]:
            grad_mask = _by_mask(grad_scores.unflatten(0, heads), mask).sum_to_size(mask.shape)
        return *(each.unflatten(0, heads) for each in (grad_query, grad_key, weights.mT @ grad)), grad_mask, None


def unshifted_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor | None:
    """For a CPU, where finding each row's largest score takes longer than both matmuls.

    Softmax subtracts it only to keep the exponentials in range. The rows' sums show whether they were
    anyway; if not, the result is None.
    """
    out, sums = _Unshifted.apply(query, key, value, mask, scale)
    least, most = sums.aminmax()
    return out if least.item() > 1e-15 and most.item() < 1e15 else None


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, dropout: float, causal: bool = False
) -> Tensor:
    """What `plain_attention` gives, by the fastest route for these tensors. Groups of heads may share keys."""
    if query.shape[1] != key.shape[1]:
        if query.shape[2] == 1 and (mask is None or mask.shape[1] == 1):  # a group reads the cache once, as its queries
            grouped = query[:, :, 0].unflatten(1, (key.shape[1], -1))
            return fused_attention(grouped, key, value, mask, scale, dropout).flatten(1, 2)[:, :, None]
        key, value = for_each_head(key, query), for_each_head(value, query)
    queries, keys = query.shape[-2], key.shape[-2]
    tracked = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, mask)
    )
    plain = query.is_cpu and query.dtype == torch.bfloat16 and queries * keys <= _FEW_SCORES * (1 if tracked else 3)
    if queries == 1:  # it is the last token, and sees all
        causal = False
    if causal and (plain or mask is not None or queries != keys):  # torch's flag aligns top-left
        future = additive(causal_visibility(queries, keys, query.device), query.dtype)
        mask, causal = future if mask is None else mask + future, False
    if plain:
        quick = queries > 1 and not (dropout or torch.compiler.is_compiling()) and len(query)
        mixed = unshifted_attention(query, key, value, mask, scale) if quick else None
        return plain_attention(query, key, value, mask, scale, dropout) if mixed is None else mixed
    if mask is not None and mask.ndim == 4 and mask.shape[0] not in (1, query.shape[0]):
        mask = mask.repeat(query.shape[0] // mask.shape[0], 1, 1, 1)
    return F.scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale=scale)
