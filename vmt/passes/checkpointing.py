"""Activation checkpointing: keep each block's input only, and compute the rest again for its gradient."""

from types import MethodType

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vmt.nn.context import Context
from vmt.nn.foreign import Foreign
from vmt.nn.stack import Block


def checkpoint_blocks(model: nn.Module) -> None:
    """In place. The names of weights stay as they are."""
    for block in model.modules():
        if isinstance(block, Block):  # a method, as the compiler passes over a `partial`
            block.forward = MethodType(_recomputed, block)  # type: ignore[method-assign]
        elif isinstance(block, Foreign):
            block.checkpoint()


def _recomputed(block: Block, x: Tensor, ctx: Context) -> Tensor:
    return checkpoint(lambda tokens: Block.forward(block, tokens, ctx), x, use_reentrant=False)
