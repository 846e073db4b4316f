"""Activation checkpointing: keep each block's input only, and compute the rest again for its gradient."""

from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

from vmt.nn.stack import Block


def checkpoint_blocks(model: nn.Module) -> None:
    """In place. The names of weights stay as they are."""
    for block in model.modules():
        if isinstance(block, Block):
            block.forward = partial(checkpoint, Block.forward, block, use_reentrant=False)  # type: ignore[method-assign]
