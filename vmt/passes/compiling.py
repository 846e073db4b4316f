"""`torch.compile`, block by block, so that alike blocks share one compilation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from vmt.base.hardware import as_current
from vmt.nn.long_kernels import Sparse
from vmt.nn.stack import Block, Residual
from vmt.nn.windows import Windowed

_MOST_GRAPHS = 256  # torch stops at 8 for one function, and all blocks share `forward`


def compile_blocks(model: nn.Module) -> None:
    """In place, once the model is on its device."""
    from torch._dynamo import config

    config.recompile_limit = max(config.recompile_limit, _MOST_GRAPHS)
    torch.compiler.assume_constant_result(Sparse.all_neighbours)
    if os.environ.get("VMT_GPU_KERNELS") == "1" and next(model.parameters()).is_cuda:  # they have yet to win on a GPU
        from vmt.passes.gpu_kernels import use_gpu_kernels

        use_gpu_kernels(model)
    residuals = [each for each in model.modules() if isinstance(each, Residual)]
    for residual in residuals if any(each.drop_path for each in residuals) else ():
        residual.survival = torch.tensor(1 - residual.drop_path, device=next(model.parameters()).device)
    for block in _blocks(model):
        # Which tokens share a window follows from the grid, so those blocks get a graph for each size.
        fixed = any(isinstance(each, Windowed) for each in block.modules())
        block.compile(dynamic=False if fixed else None)


@contextmanager
def compiled(model: nn.Module) -> Iterator[None]:
    """For one long job. A later and shorter one must not wait for its own shapes to compile."""
    compile_blocks(model)
    try:
        yield
    finally:
        for block in _blocks(model):
            block._compiled_call_impl = None


def _blocks(model: nn.Module) -> list[Block]:
    return [each for each in model.modules() if isinstance(each, Block)]


@cache
def why_not_compilable(device: torch.device) -> str | None:
    """None if a small function compiles and runs there. That takes Triton on a GPU, and a C compiler anywhere."""
    try:
        with as_current(device):
            torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device)).cpu()
    except Exception as error:  # a missing tool is reported in many types
        cause = getattr(error, "inner_exception", error)
        return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    return None
