"""Dense attention. Queries, keys and values are (batch, heads, tokens, head_width) throughout.

A `mask` is added to the scores, and broadcasts to (batch, heads, queries, keys). Its first
dimension may also divide the batch, and then repeats: one mask for each window of every picture.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Up to this many scores for each head, two bf16 matrix products beat torch's fused CPU kernel.
_FEW_SCORES = 640 * 640


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A boolean mask as one to add. It is finite, so that a query that sees nothing gives no NaN."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min / 2)


def causal_visibility(queries: int, keys: int, device: torch.device) -> Tensor:
    """(queries, keys), aligned bottom-right: the queries are the last tokens, as they are with a cache."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """(batch, heads, queries, keys), each row summing to one."""
    scores = (query * scale) @ key.mT
    if mask is not None:
        scores = (scores.unflatten(0, (-1, mask.shape[0] if mask.ndim == 4 else 1)) + mask).flatten(0, 1)
    return scores.softmax(-1)


def plain_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, dropout: float = 0.0
) -> Tensor:
    return F.dropout(attention_weights(query, key, mask, scale), dropout, dropout > 0) @ value


def fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    """What `plain_attention` gives, by the fastest route for these tensors."""
    queries, keys = query.shape[-2], key.shape[-2]
    plain = query.is_cpu and query.dtype == torch.bfloat16 and queries * keys <= _FEW_SCORES
    causal = causal and queries > 1
    if causal and (plain or mask is not None or queries != keys):  # torch's flag aligns top-left
        future = additive(causal_visibility(queries, keys, query.device), query.dtype)
        mask, causal = future if mask is None else mask + future, False
    if plain:
        return plain_attention(query, key, value, mask, scale, dropout)
    if mask is not None and mask.ndim == 4 and mask.shape[0] not in (1, query.shape[0]):
        mask = mask.repeat(query.shape[0] // mask.shape[0], 1, 1, 1)
    return F.scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale=scale)
