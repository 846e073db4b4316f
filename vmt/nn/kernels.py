"""Attention kernels: how queries, keys and values become an output."""

import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.ops.attention import attention_weights, fused_attention


class Kernel(nn.Module):
    """Takes (batch, heads, tokens, head_width) three times; returns the rows that `ctx.keep` asks for."""

    def __init__(self, scale: float, dropout: float = 0.0) -> None:
        super().__init__()
        self.scale, self.dropout = scale, dropout

    @property
    def active_dropout(self) -> float:
        return self.dropout if self.training else 0.0

    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        raise NotImplementedError


class Fused(Kernel):
    """The default."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        if ctx.keep is not None:
            ctx = ctx.without_causal_flag(query.shape[2], key.shape[2], query.device)
        mask = ctx.mask(query.dtype)
        return fused_attention(ctx.kept(query), key, value, mask, self.scale, self.active_dropout, ctx.causal)


class Plain(Kernel):
    """The definition of attention: the tests' reference, and the source of attention maps."""

    def weights(self, query: Tensor, key: Tensor, ctx: Context) -> Tensor:
        """(batch, heads, queries, keys)"""
        ctx = ctx.without_causal_flag(query.shape[2], key.shape[2], query.device)
        return attention_weights(ctx.kept(query), key, ctx.mask(query.dtype), self.scale)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        return F.dropout(self.weights(query, key, ctx), self.dropout, self.training) @ value
