"""The only attention module."""

from torch import Tensor, nn

from vmt.nn.cache import CrossKVCache, KVCache
from vmt.nn.context import Context, narrows
from vmt.nn.kernels import Kernel

Triple = tuple[Tensor, Tensor, Tensor]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, tokens, width) to (batch, heads, tokens, head_width)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def _anchored(x: Tensor, ctx: Context) -> Tensor:
    return x if ctx.anchors is None else x + ctx.anchors


class Projections(nn.Module):
    """Makes queries, keys and values, and says which context the kernel should see."""

    def __init__(self, width: int, source_width: int, inner_width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, inner_width, bias)
        self.key = nn.Linear(source_width, inner_width, bias)
        self.value = nn.Linear(source_width, inner_width, bias)

    def queries(self, x: Tensor, ctx: Context) -> Tensor:
        return split_heads(self.query(_anchored(x, ctx)), self.heads)

    def keys_and_values(self, x: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
        return split_heads(self.key(_anchored(x, ctx)), self.heads), split_heads(self.value(x), self.heads)


class FromSelf(Projections):
    """Self-attention: all three come from the tokens themselves."""

    def project(self, x: Tensor, ctx: Context) -> Triple:
        return self.queries(x, ctx), *self.keys_and_values(x, ctx)

    def forward(self, x: Tensor, ctx: Context) -> tuple[Triple, Context]:
        query, key, value = self.project(x, ctx)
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
        self, project: Projections, kernel: Kernel, out: nn.Linear, positions: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.positions, self.project, self.kernel, self.out = positions, project, kernel, out

    @narrows
    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        if self.positions is not None:
            x, ctx = self.positions(x, ctx)
        (query, key, value), ctx = self.project(x, ctx)
        mixed = ctx.run(self.kernel, query.to(key.dtype), key, value)  # a cache may hold another precision
        return self.out(mixed.transpose(1, 2).flatten(2))
