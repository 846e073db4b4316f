"""Position schemes. Each maps (tokens, context) to the same, changing one or the other.

In a `Stack` a scheme runs once for all blocks; in an `Attention` it belongs to that layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.base.transfers import constant
from vmt.nn.context import Context
from vmt.ops import positions as ops
from vmt.ops.positions import Grid


class Turning(NamedTuple):
    """How positions become angles. `Layers` describes each as `rope_…`."""

    base: float = 10_000.0
    stretch: tuple[float, ...] | None = None
    grid: tuple[float, float, float] | None = None


_USUAL = Turning()


@dataclass(frozen=True)
class Layout:
    """What a scheme may need to know of its model."""

    width: int
    heads: int
    head_width: int
    length: int = 0
    """The most tokens in a sequence, for text."""
    grid: Grid | None = None
    """The usual grid, for pictures."""
    prefix: int = 0
    """Tokens that come before the grid."""
    causal: bool = False
    rope: Turning = _USUAL


def _rows(table: Tensor, ctx: Context) -> Tensor:
    """The rows of a whole picture's (tokens, ...) table for the tokens that are present."""
    return table[None] if ctx.positions is None else table[ctx.positions]


def _angles(x: Tensor, ctx: Context, count: int, prefix: int, turning: Turning = _USUAL) -> Tensor:
    """(batch or 1, tokens, count). On a grid, half of the angles tell the row, and half the column."""
    if ctx.grid is None:
        return ops.angles(ctx.places(x), count, turning.base)
    at = ops.grid_coordinates(ctx.grid, x.device)
    if turning.grid:
        offset, extent, start = turning.grid
        at = torch.stack([(at[:, axis] + offset) / ctx.grid[axis] * extent + start for axis in (0, 1)], 1)
    return _rows(F.pad(ops.angles(at, count // 2, turning.base).flatten(1), (0, 0, prefix, 0)), ctx)


class Sinusoidal(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        multiple = 4 if layout.grid else 2
        require(layout.width % multiple == 0, f"sinusoidal positions need a width that {multiple} divides")
        self.prefix = layout.prefix

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        return x + ops.sinusoids(_angles(x, ctx, x.shape[-1] // 2, self.prefix)).to(x.dtype), ctx


class RoPE(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        multiple = 4 if layout.grid else 2
        require(layout.head_width % multiple == 0, f"rotary positions need a head width that {multiple} divides")
        self.pairs, self.prefix, self.turning = layout.head_width // 2, layout.prefix, layout.rope

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        angle = _angles(x, ctx, self.pairs, self.prefix, self.turning)[:, None]
        angle = angle / constant(self.turning.stretch, x.device) if self.turning.stretch else angle
        return x, ctx.but(rotate=partial(ops.apply_rope, cos=angle.cos(), sin=angle.sin()))


class Learned(nn.Module):
    """A vector for each position. On another grid than the usual one, the table is resampled."""

    def __init__(self, layout: Layout, antialias: bool = False, mode: str = "bicubic") -> None:
        super().__init__()
        self.grid, self.prefix, self.antialias, self.mode = layout.grid, layout.prefix, antialias, mode
        rows = layout.prefix + layout.grid[0] * layout.grid[1] if layout.grid else layout.length
        self.table = nn.Parameter(nn.init.normal_(torch.empty(rows, layout.width), std=0.02))

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        if self.grid is None or ctx.grid is None:
            return x + F.embedding(ctx.places(x), self.table), ctx
        table: Tensor = self.table
        if ctx.grid != self.grid:
            resized = ops.resize_grid(table[self.prefix :], self.grid, ctx.grid, self.antialias, self.mode)
            table = torch.cat((table[: self.prefix], resized.to(table.dtype)))
        return x + _rows(table, ctx), ctx


class LearnedAndRoPE(Learned):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, antialias=True)
        self.rope = RoPE(layout)

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        return self.rope(*super().forward(x, ctx))


class BucketBias(nn.Module):
    """A learned bias for each head and bucket of distances along a sequence."""

    def __init__(self, heads: int, two_sided: bool, buckets: int = 32, reach: int = 128) -> None:
        super().__init__()
        self.two_sided, self.reach = two_sided, reach
        self.table = nn.Parameter(nn.init.normal_(torch.empty(buckets, heads), std=0.02))

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        # With a KV cache, padding lies before a sequence and never inside it, so indices give distances.
        keys = torch.arange(ctx.cache.keys(x.shape[1]), device=x.device)[None] if ctx.cache else ctx.places(x)
        offset = keys[:, None, :] - ctx.uncached(keys, x)[:, :, None]
        buckets = ops.distance_buckets(offset, len(self.table), self.reach, self.two_sided)
        return x, ctx.with_bias(F.embedding(buckets, self.table).permute(0, 3, 1, 2).contiguous())


class GridBias(nn.Module):
    """A learned bias for each head and 2-D offset within `grid`. Larger offsets share the largest's."""

    def __init__(self, heads: int, grid: Grid, prefix: int = 0) -> None:
        super().__init__()
        self.grid, self.prefix = grid, prefix
        offsets = (2 * grid[0] - 1) * (2 * grid[1] - 1)
        self.table = nn.Parameter(nn.init.normal_(torch.empty(offsets, heads), std=0.02))

    def by_offset(self) -> Tensor:
        """(offsets, heads)"""
        return self.table

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        assert ctx.grid is not None
        at = ops.grid_coordinates(ctx.grid, x.device)
        down, across = (
            (at[:, None, axis] - at[None, :, axis]).clamp(1 - side, side - 1) + side - 1
            for axis, side in enumerate(self.grid)
        )
        bias = F.embedding(down * (2 * self.grid[1] - 1) + across, self.by_offset())
        bias = F.pad(bias, (0, 0, self.prefix, 0, self.prefix, 0))
        bias = bias[None] if ctx.positions is None else bias[ctx.positions[:, :, None], ctx.positions[:, None]]
        return x, ctx.with_bias(bias.permute(0, 3, 1, 2).contiguous())


class ContinuousGridBias(GridBias):
    """The biases come from a small MLP of log-spaced offsets, so they carry over from a window of `first_side`."""

    def __init__(self, heads: int, grid: Grid, first_side: int) -> None:
        nn.Module.__init__(self)
        self.grid, self.prefix = grid, 0
        offsets = torch.cartesian_prod(*(torch.arange(1.0 - side, side) for side in grid)) / max(first_side - 1, 1) * 8
        self.offsets = nn.Buffer(offsets.sign() * (offsets.abs() + 1).log2() / 3, persistent=False)
        self.hidden = nn.Parameter(nn.init.normal_(torch.empty(512, 2), std=0.02))
        self.hidden_bias = nn.Parameter(torch.zeros(512))
        self.out = nn.Parameter(nn.init.normal_(torch.empty(heads, 512), std=0.02))

    def by_offset(self) -> Tensor:
        return 16 * F.linear(F.linear(self.offsets, self.hidden, self.hidden_bias).relu(), self.out).float().sigmoid()


def _relative(layout: Layout) -> nn.Module:
    if layout.grid:
        return GridBias(layout.heads, layout.grid, layout.prefix)
    return BucketBias(layout.heads, two_sided=not layout.causal)


POSITIONS: dict[str, Callable[[Layout], nn.Module]] = {
    "sinusoidal": Sinusoidal,
    "learned": Learned,
    "learned_antialiased": partial(Learned, antialias=True),
    "learned_bilinear": partial(Learned, antialias=True, mode="bilinear"),
    "learned_and_rotary": LearnedAndRoPE,
    "relative": _relative,
    "rotary": RoPE,
}
"""The schemes that a config can name. Add to it to use your own."""
