"""Token merging (Bolya et al. 2023): patches that have become alike go on as one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.kernels import Fused, Kernel
from vmt.nn.stack import Stack

_FEWEST_PATCHES = 128  # coarser grids have none to spare
_DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6)


def merge_alike(x: Tensor, looks: Tensor, sizes: Tensor, count: int, prefix: int) -> tuple[Tensor, Tensor, Tensor]:
    """Average `count` tokens of every second place into the one most alike among the others.

    `looks` is what to compare, and `sizes` (batch, tokens) how many patches each token stands for.
    Gives the new tokens and sizes, and (batch, tokens): where each old token went.
    """
    batch, tokens, width = x.shape
    looks = F.normalize(looks[:, prefix:], dim=-1)
    likeness, nearest = (looks[:, ::2] @ looks[:, 1::2].mT).max(-1)
    leaving = likeness.topk(count, sorted=False).indices
    sources, targets = prefix + 2 * leaving, prefix + 2 * nearest.gather(1, leaving) + 1
    went = torch.ones_like(sizes, dtype=torch.long).scatter_(1, sources, 0).cumsum(1) - 1
    went.scatter_(1, sources, went.gather(1, targets))
    rows = (went + (tokens - count) * torch.arange(batch, device=x.device)[:, None]).flatten()
    totals = sizes.new_zeros(batch, tokens - count).scatter_add_(1, went, sizes)
    shares = (x * (sizes / totals.gather(1, went))[..., None]).flatten(0, 1)
    merged = x.new_zeros(batch * (tokens - count), width).index_add_(0, rows, shares)
    return merged.view(batch, tokens - count, width), totals, went


class MergingStack(Stack):
    """Merges a share of the patches at a few depths. In its output each patch has its token again."""

    share: float

    def through_blocks(self, x: Tensor, ctx: Context) -> Tensor:
        patches = ctx.grid[0] * ctx.grid[1] if ctx.grid else 0
        placed = any(each is not None for each in (ctx.rotate, ctx.bias, ctx.anchors, ctx.visible))
        if patches < _FEWEST_PATCHES or placed:  # those need each token in its place
            return super().through_blocks(x, ctx)
        batch, prefix, depth = x.shape[0], x.shape[1] - patches, len(self.blocks)
        merging = {round(depth * each) for each in _DEPTHS} - {0}
        sizes, inner = x.new_ones(x.shape[:2]), ctx.but(keep=None)
        places = (torch.arange(x.shape[1], device=x.device)[None] if ctx.keep is None else ctx.keep).expand(batch, -1)
        for number, block in enumerate(self.blocks):
            if number in merging:
                count = int(self.share * (x.shape[1] - prefix))
                x, sizes, went = merge_alike(x, block.get_submodule("attention.norm")(x), sizes, count, prefix)
                places = went.gather(1, places)
                # A token draws as much attention as its patches would have.
                inner = inner.but(bias=sizes.log()[:, None, None])
            if number == depth - 1 and ctx.keep is not None:
                return block(x, inner.but(keep=places))
            x = block(x, inner)
        return inner.but(keep=places).kept(x)


def merge_tokens(model: nn.Module, share: float) -> None:
    """For stacks of full attention with positions of their own. They merge only when given a fine grid."""
    for stack in model.modules():
        if isinstance(stack, Stack) and stack.positions is not None:
            kernels = (kernel for kernel in stack.modules() if isinstance(kernel, Kernel))
            if all(hasattr(block, "attention") for block in stack.blocks) and all(
                type(each) is Fused for each in kernels
            ):
                stack.__class__ = MergingStack if share else Stack
                stack.share = share  # type: ignore[assignment]
