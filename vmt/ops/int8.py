"""Rounding to eight bits, with a scale for each row."""

import torch
from torch import Tensor

_WHOLE = 2.0**23  # a float this large has no fraction, so its lowest byte is the rounded number


def round_rows(matrix: Tensor, levels: int = 127) -> tuple[Tensor, Tensor]:
    """Whole numbers up to `levels`, and (rows, 1) of scales."""
    scales = _largest(matrix.abs()).clamp(min=1e-12) / levels
    return (matrix / scales).round_().to(torch.int8), scales


def zero_point(floor: float | None) -> int:
    return 128 if floor is None else 24


def to_bytes(x: Tensor, floor: float | None = None) -> tuple[Tensor, Tensor]:
    """Unsigned bytes and a scale for each token: `x` is about `(bytes - zero_point(floor)) * scales`.

    Values known to stay above a small negative `floor` get nearly twice the levels, and are overwritten.
    """
    zero = zero_point(floor)
    if floor is None:
        scratch = x.abs()
        scales = _largest(scratch).div_(127).add_(1e-20)
    else:
        scratch = x
        scales = _largest(x).div_(255 - zero).clamp_(min=-floor / zero)
    # A row of offsets, as torch does not vectorize an operation with two broadcast scalars.
    torch.addcdiv(x.new_full(x.shape[-1:], _WHOLE + zero), x, scales, out=scratch)
    return scratch.view(torch.int32).to(torch.uint8), scales


def _largest(x: Tensor) -> Tensor:
    """Of each row, if that is positive. Such floats sort as their bits do, and integers compare far faster."""
    return x.view(torch.int32).amax(-1, keepdim=True).view(torch.float32)
