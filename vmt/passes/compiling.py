"""`torch.compile`, block by block, so that alike blocks share one compilation."""

from torch import nn

from vmt.nn.stack import Block


def compile_blocks(model: nn.Module, graphs: bool = False) -> None:
    """In place. With `graphs`, each block on CUDA is replayed as a CUDA graph, which suits small models."""
    for block in model.modules():
        if isinstance(block, Block):
            block.compile(mode="reduce-overhead" if graphs else None)
