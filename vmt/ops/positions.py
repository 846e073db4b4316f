"""The arithmetic of position schemes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = tuple[int, int]
"""Rows and columns of tokens."""


def angles(positions: Tensor, count: int, base: float = 10_000.0) -> Tensor:
    """(...) to (..., count): each position times frequencies that fall from 1 to about 1 / `base`."""
    frequencies = 1 / base ** (torch.arange(count, device=positions.device) / count)
    return positions[..., None] * frequencies


def grid_coordinates(grid: Grid, device: torch.device) -> Tensor:
    """(tokens, 2): the row and column of each token, in reading order."""
    index = torch.arange(grid[0] * grid[1], device=device)
    return torch.stack((index // grid[1], index % grid[1]), -1)


def sinusoids(angle: Tensor) -> Tensor:
    return torch.cat((angle.sin(), angle.cos()), -1)


def apply_rope(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE: turn each pair (i, i + head_width / 2) of (batch, heads, tokens, head_width) by its angle."""
    first, second = heads.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1).to(heads.dtype)


def resize_grid(table: Tensor, old: Grid, new: Grid, antialias: bool, mode: str = "bicubic") -> Tensor:
    """Resample (old tokens, width) to (new tokens, width)."""
    planes = table.float().T.unflatten(1, old)[None]
    return F.interpolate(planes, new, mode=mode, antialias=antialias)[0].flatten(1).T


def distance_buckets(offset: Tensor, buckets: int, reach: int, two_sided: bool) -> Tensor:
    """A bucket for each key-minus-query offset: one each when near, logarithmic up to `reach`."""
    if two_sided:
        buckets //= 2
        side, distance = (offset > 0) * buckets, offset.abs()
    else:
        side, distance = torch.zeros_like(offset), (-offset).clamp(min=0)
    near = buckets // 2
    far = near + ((distance.clamp(min=near) / near).log() / math.log(reach / near) * (buckets - near)).long()
    return side + torch.where(distance < near, distance, far.clamp(max=buckets - 1))


def positions_of(padding_mask: Tensor) -> Tensor:
    """Positions that skip padding, so that it changes nothing on either side."""
    return (padding_mask.cumsum(1) - 1).clamp(min=0)


def extent_sinusoids(grid: Grid, width: int, device: torch.device) -> Tensor:
    """(tokens, width), for positions as a share of the grid's sides: a full turn at the far edge."""
    at = grid_coordinates(grid, device) + 1
    turns = 2 * math.pi * torch.stack((at[:, 0] / grid[0], at[:, 1] / grid[1]), -1)
    angle = angles(turns, width // 4)
    return torch.stack((angle.sin(), angle.cos()), -1).flatten(1)
