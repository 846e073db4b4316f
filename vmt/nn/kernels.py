"""Attention kernels: how queries, keys and values become an output."""

from torch import Tensor, nn

from vmt.nn.context import Context, narrows
from vmt.ops.attention import fused_attention, plain_attention


class Kernel(nn.Module):
    """Takes (batch, heads, tokens, head_width) three times; gives a row for each query.

    A new one needs only `attend`. One that cannot afford a mask over all pairs reads the context in `forward`.
    """

    def __init__(self, scale: float, dropout: float = 0.0) -> None:
        super().__init__()
        self.scale, self.dropout = scale, dropout

    @property
    def active_dropout(self) -> float:
        return self.dropout if self.training else 0.0

    @narrows
    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        ctx = ctx.without_causal_flag(query.shape[2], key.shape[2], query.device)
        return self.attend(ctx.kept(query), key, value, ctx.mask(query.dtype))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """`mask` is to be added to the scores. It holds padding, causality and any bias of positions."""
        raise NotImplementedError


class Fused(Kernel):
    """The default."""

    @narrows
    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        if ctx.keep is not None:
            ctx = ctx.without_causal_flag(query.shape[2], key.shape[2], query.device)
        mask = ctx.mask(query.dtype)
        return fused_attention(ctx.kept(query), key, value, mask, self.scale, self.active_dropout, ctx.causal)


class Plain(Kernel):
    """The definition of attention: the tests' reference."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return plain_attention(query, key, value, mask, self.scale, self.active_dropout)
