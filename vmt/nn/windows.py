"""Attention within windows of a grid, and the merging of neighbours between stages."""

import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.attention import Attention
from vmt.nn.context import Context
from vmt.ops.positions import Grid
from vmt.ops.windows import into_windows, out_of_windows, plan_windows


class Windowed(nn.Module):
    """Gives `attention` each window as a picture of its own."""

    def __init__(self, attention: Attention, size: int, shift: int, apart: float = 100.0) -> None:
        super().__init__()
        self.attention, self.size, self.shift, self.apart = attention, size, shift, apart

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        assert ctx.grid is not None
        batch, _, width = x.shape
        plan = plan_windows(ctx.grid, self.size, self.shift, x.device, self.apart)
        windows = into_windows(x, plan).view(batch * plan.count, -1, width)
        y = self.attention(windows, Context(grid=plan.shape, bias=plan.bias))
        return out_of_windows(y.view(batch, -1, width), plan)


def _squares(x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """(batch, tokens, width) to (batch, tokens / 4, 4 * width): each 2 x 2 square, column first."""
    planes = x.unflatten(1, grid)
    if grid[0] % 2 or grid[1] % 2:
        planes = F.pad(planes, (0, 0, 0, grid[1] % 2, 0, grid[0] % 2))
    squares = planes.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5)
    return squares.flatten(3).flatten(1, 2), (squares.shape[1], squares.shape[2])


class PatchMerging(nn.Module):
    """Halves a grid's sides and doubles its width."""

    def __init__(self, width: int, norm: nn.Module, post_norm: bool = False) -> None:
        super().__init__()
        self.post_norm = post_norm
        self.norm, self.project = norm, nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        squares, grid = _squares(x, grid)
        if self.post_norm:
            return self.norm(self.project(squares).to(x.dtype)), grid
        return self.project(self.norm(squares)).to(x.dtype), grid
