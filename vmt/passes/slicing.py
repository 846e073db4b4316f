"""Running a stack on a few pictures at a time, so that their activations stay in a CPU's cache."""

import math

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.stack import Stack
from vmt.passes.rewrite import replace_modules

_VALUES_PER_CORE = 320_000


class Sliced(nn.Module):
    """Fine grids go through in small slices, and coarse ones in large slices, which repay reading the weights."""

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.stack = stack

    def each_block(self, x: Tensor, ctx: Context) -> list[Tensor]:
        return self.stack.each_block(x, ctx)

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        if ctx.grid is None or not (x.is_cpu and ctx.is_shared):
            return self.stack(x, ctx)
        slices = math.ceil(x.numel() / (_VALUES_PER_CORE * torch.get_num_threads()))
        return torch.cat([self.stack(part, ctx) for part in x.chunk(slices)]) if slices > 1 else self.stack(x, ctx)


def slice_stacks(model: nn.Module) -> None:
    replace_modules(model, lambda module: Sliced(module) if isinstance(module, Stack) else None)
