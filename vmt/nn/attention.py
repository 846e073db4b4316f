"""The only attention module."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.cache import CrossKVCache, KVCache
from vmt.nn.context import Context, narrows
from vmt.nn.kernels import Fused, Kernel
from vmt.nn.stack import normed
from vmt.ops.attention import for_each_head

Triple = tuple[Tensor, Tensor, Tensor]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, width) to (batch, heads, tokens, head_width)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def _anchored(x: Tensor, ctx: Context) -> Tensor:
    return x if ctx.anchors is None else x + ctx.anchors


class Projections(nn.Module):
    """Makes queries, keys and values, and says which context the kernel should see."""

    def __init__(
        self, width: int, source_width: int, inner_width: int, heads: int, bias: bool, kv_heads: int | None = None
    ) -> None:
        super().__init__()
        self.heads, self.kv_heads = heads, kv_heads or heads
        self.query = nn.Linear(width, inner_width, bias)
        self.key = nn.Linear(source_width, inner_width // heads * self.kv_heads, bias)
        self.value = nn.Linear(source_width, inner_width // heads * self.kv_heads, bias)

    def queries(self, x: Tensor, ctx: Context) -> Tensor:
        return split_heads(self.query(_anchored(x, ctx)), self.heads)

    def keys_and_values(self, x: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
        return split_heads(self.key(_anchored(x, ctx)), self.kv_heads), split_heads(self.value(x), self.kv_heads)


class QKNorm(nn.Module):
    """A norm over each head's width, for queries and for keys."""

    def __init__(self, query: nn.Module, key: nn.Module) -> None:
        super().__init__()
        self.query, self.key = query, key

    def forward(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        return normed(self.query, query), normed(self.key, key)


class CosineQK(nn.Module):
    """Makes attention's scores cosines, times a learned factor of at most 100 for each head."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.full((heads, 1, 1), math.log(10)))

    def forward(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        scaled = F.normalize(query.float(), dim=-1) * self.log_scale.clamp(max=math.log(100)).exp()
        return scaled.to(query.dtype), F.normalize(key.float(), dim=-1).to(key.dtype)


class FromSelf(Projections):
    """Self-attention: all three come from the tokens themselves."""

    qk_norm: nn.Module | None

    def __init__(self, *sizes: Any, qk_norm: nn.Module | None = None) -> None:
        super().__init__(*sizes)
        self.qk_norm = qk_norm

    def project(self, x: Tensor, ctx: Context) -> Triple:
        return self.queries(x, ctx), *self.keys_and_values(x, ctx)

    def forward(self, x: Tensor, ctx: Context) -> tuple[Triple, Context]:
        query, key, value = self.project(x, ctx)
        if self.qk_norm is not None:
            query, key = self.qk_norm(query, key)
        if ctx.rotate:
            query, key = ctx.rotate(query), ctx.rotate(key)
        if cache := ctx.cache:
            key, value = cache.state(self, lambda: KVCache(key, cache)).extend(key, value, cache)
        return (query, key, value), ctx


class FromMemory(Projections):
    """Cross-attention: keys and values come from `ctx.memory`, and so does what may be seen."""

    def forward(self, x: Tensor, ctx: Context) -> tuple[Triple, Context]:
        assert ctx.memory is not None, "cross-attention needs a memory"
        memory, about = ctx.memory
        if ctx.cache:
            key, value = ctx.cache.state(self, lambda: CrossKVCache(*self.keys_and_values(memory, about))).tensors
        else:
            key, value = self.keys_and_values(memory, about)
        return (self.queries(x, ctx), key, value), about.but(keep=ctx.keep)


class Attention(nn.Module):
    """(batch, tokens, width) to the same, with slots for a position scheme and a kernel."""

    def __init__(
        self,
        project: Projections,
        kernel: Kernel,
        out: nn.Linear,
        positions: nn.Module | None = None,
        inner_norm: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.positions, self.project, self.kernel, self.out = positions, project, kernel, out
        self.inner_norm = inner_norm

    @narrows
    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        if self.positions is not None:
            x, ctx = self.positions(x, ctx)
        (query, key, value), ctx = self.project(x, ctx)
        if type(self.kernel) is not Fused:  # no other kernel knows of grouped queries
            key, value = for_each_head(key, query), for_each_head(value, query)
        mixed = ctx.run(self.kernel, query.to(key.dtype), key, value)  # a cache may hold another precision
        return self.out(normed(self.inner_norm, mixed.transpose(1, 2).flatten(2)))
