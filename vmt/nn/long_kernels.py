"""Kernels whose time and memory grow linearly with the tokens."""

import operator
import random
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.base.transfers import constant
from vmt.nn.context import Context, narrows
from vmt.nn.kernels import Kernel
from vmt.ops.attention import additive, fused_attention
from vmt.ops.linear_attention import feature_attention, orthogonal_features
from vmt.ops.positions import positions_of

_NO_DENSE_MASKS = "a long-sequence kernel takes no mask or bias over all pairs; use rotary positions"


class Sparse(Kernel):
    """Softmax attention over some pairs. Queries go in blocks of `span`, each reading a few blocks of keys.

    The first `global_tokens` tokens see, and are seen by, all.
    """

    def __init__(self, scale: float, dropout: float, span: int, global_tokens: int = 0) -> None:
        super().__init__(scale, dropout)
        self.span, self.global_tokens = span, global_tokens

    def neighbours(self, block: int, causal: bool) -> list[int]:
        """The distinct blocks that one reads, equally many for all. One that does not exist is ignored."""
        raise NotImplementedError

    def near(self, query: Tensor, key: Tensor) -> Tensor:
        """Which pairs of positions count, among those of neighbouring blocks."""
        return torch.ones_like(query + key, dtype=torch.bool)

    def gather(self, blocks: Tensor, table: Tensor) -> Tensor:
        """(batch, heads, blocks, span, head_width) to each block's neighbours' tokens, in one row."""
        return blocks.index_select(2, table.flatten()).unflatten(2, table.shape).flatten(3, 4)

    def sees(self, query: Tensor, key: Tensor, causal: bool) -> Tensor:
        """The whole pattern for positions (..., queries, 1) and (..., 1, keys), all below the count of keys."""
        table = self._table(-(-key.shape[-1] // self.span), causal, query.device)
        local = (table[query // self.span] == (key // self.span)[..., None]).any(-1) & self.near(query, key)
        seen = local | (key < self.global_tokens) | (query < self.global_tokens)
        return seen & (key <= query) if causal else seen

    def _table(self, blocks: int, causal: bool, device: torch.device) -> Tensor:
        return constant(self.all_neighbours(operator.index(blocks), causal), device)

    def all_neighbours(self, blocks: int, causal: bool) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(self.neighbours(block, causal)) for block in range(blocks))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        require(ctx.bias is None and ctx.visible is None, _NO_DENSE_MASKS)
        queries, keys = query.shape[2], key.shape[2]
        padding_mask = key.new_ones(1, keys, dtype=torch.bool) if ctx.padding_mask is None else ctx.padding_mask
        if queries < keys:  # a few new tokens against a cache
            at = positions_of(padding_mask)
            seen = self.sees(at[:, -queries:, None], at[:, None], ctx.causal) & padding_mask[:, None]
            return self._attend(query, key, value, seen[:, None])
        if ctx.padding_mask is None:
            return self._in_blocks(query, key, value, padding_mask, ctx.causal)
        # Blocks count from the text's first token, so padding goes last, wherever it was.
        order = (~padding_mask).int().argsort(dim=1, stable=True)
        moved = (each.take_along_dim(order[:, None, :, None], 2) for each in (query, key, value))
        out = self._in_blocks(next(moved), next(moved), next(moved), padding_mask.gather(1, order), ctx.causal)
        return out.take_along_dim(order.argsort(1)[:, None, :, None], 2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, seen: Tensor) -> Tensor:
        return fused_attention(query, key, value, additive(seen, query.dtype), self.scale, self.active_dropout)

    def _in_blocks(self, query: Tensor, key: Tensor, value: Tensor, padding_mask: Tensor, causal: bool) -> Tensor:
        batch, _, tokens, _ = query.shape
        span, shared, device = self.span, min(self.global_tokens, tokens), query.device
        count = -(-tokens // span)
        table = self._table(count, causal, device)
        query_at = torch.arange(count * span, device=device).view(count, span, 1)
        key_at = (table[..., None] * span + torch.arange(span, device=device)).view(count, 1, -1)
        seen = self.near(query_at, key_at) & (key_at >= shared) & (key_at < tokens)
        key_at = torch.cat((torch.arange(shared, device=device).expand(count, 1, -1), key_at), 2)
        seen = F.pad(seen, (shared, 0), value=True) & padding_mask[:, key_at.clamp(0, tokens - 1)]
        if causal:
            seen = seen & (key_at <= query_at)

        def cut(x: Tensor) -> Tensor:
            return F.pad(x, (0, 0, 0, count * span - tokens)).unflatten(2, (count, span))

        def around(x: Tensor) -> Tensor:
            everywhere = x[:, :, None, :shared].expand(-1, -1, count, -1, -1)
            return torch.cat((everywhere, self.gather(cut(x), table.clamp(0, count - 1))), 3)

        query_blocks, keys, values = (
            each.transpose(1, 2).flatten(0, 1) for each in (cut(query), around(key), around(value))
        )
        out = self._attend(query_blocks, keys, values, seen.flatten(0, 1)[:, None])
        out = out.unflatten(0, (batch, count)).transpose(1, 2).flatten(2, 3)[:, :, :tokens]
        if shared and not causal:
            first = self._attend(query[:, :, :shared], key, value, padding_mask[:, None, None])
            out = torch.cat((first, out[:, :, shared:]), 2)
        return out


class SlidingWindow(Sparse):
    """Each token sees `span` tokens to either side (Beltagy et al. 2020)."""

    def neighbours(self, block: int, causal: bool) -> list[int]:
        return [block - 1, block] if causal else [block - 1, block, block + 1]

    def near(self, query: Tensor, key: Tensor) -> Tensor:
        return (query - key).abs() <= self.span


class BlockSparse(Sparse):
    """Each block sees those beside it and a few random ones (Zaheer et al. 2020)."""

    def __init__(self, scale: float, dropout: float, span: int, global_tokens: int, random_blocks: int) -> None:
        super().__init__(scale, dropout, span, global_tokens)
        self.random_blocks = random_blocks

    def neighbours(self, block: int, causal: bool) -> list[int]:
        beside = [block - 1, block] if causal else [block - 1, block, block + 1]
        return [*beside, *_far_blocks(block, causal, self.random_blocks)]


@lru_cache(maxsize=1 << 16)
def _far_blocks(block: int, causal: bool, count: int) -> list[int]:
    """Drawn from the block's number alone, so that neither the length nor the run changes the pattern."""
    before = max(block - 1, 0)
    choices, draws = before if causal else 2 * before + count, random.Random(block)
    picked = {int(draws.random() * choices) for _ in range(count)} if choices else set()  # only `random` is stable
    blocks = [each if each < before else each - before + block + 2 for each in sorted(picked)]
    return blocks + [-1] * (count - len(blocks))


class Segments(Sparse):
    """Each segment also reads the one before it, as a memory that gradients do not enter (Dai et al. 2019)."""

    def neighbours(self, block: int, causal: bool) -> list[int]:
        return [block - 1, block]

    def gather(self, blocks: Tensor, table: Tensor) -> Tensor:
        return torch.cat((blocks.detach().roll(1, 2), blocks), 3)


class LowRank(Kernel):
    """Keys and values are mixed down to `rank` rows by learned weights (Wang et al. 2020)."""

    def __init__(self, scale: float, dropout: float, rank: int, length: int) -> None:
        super().__init__(scale, dropout)
        require(length > 0, "the linformer kernel needs the config's length: the most tokens that it will see")
        self.mix = nn.Parameter(nn.init.normal_(torch.empty(length, rank), std=rank**-0.5))

    @narrows
    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        require(not ctx.causal, "the linformer kernel cannot be causal: each of its rows mixes past and future")
        require(ctx.bias is None and ctx.visible is None, _NO_DENSE_MASKS)
        require(key.shape[2] <= len(self.mix), f"{key.shape[2]} tokens are more than the config's length")
        mix = self.mix[: key.shape[2]]
        if ctx.padding_mask is not None:
            mix = (F.embedding(positions_of(ctx.padding_mask), self.mix) * ctx.padding_mask[..., None])[:, None]
        mix = mix.mT.to(key.dtype)
        return fused_attention(ctx.kept(query), mix @ key, mix @ value, None, self.scale, self.active_dropout)


class RandomFeatures(Kernel):
    """Softmax estimated by `count` fixed random features (Choromanski et al. 2021)."""

    features: Tensor

    def __init__(self, scale: float, count: int, head_width: int) -> None:
        super().__init__(scale)
        self.register_buffer("features", orthogonal_features(count, head_width))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
        require(ctx.bias is None and ctx.visible is None, _NO_DENSE_MASKS)
        queries, causal = query.shape[2], ctx.causal and query.shape[2] > 1
        if causal:  # with a cache, the queries are the last tokens
            query = F.pad(query, (0, 0, key.shape[2] - queries, 0))
        out = feature_attention(query, key, value, self.features, self.scale, ctx.padding_mask, causal)
        return out[:, :, -queries:]
