"""Blocks with inputs that between them reach every Triton kernel, and how far each is from the plain block in fp32.

TRITON_INTERPRET=1 python -m tests.devices.kernel_cases
"""

import copy
import json
from functools import partial

import torch

from tests.helpers import scrambled
from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.positions import GridBias
from vmt.nn.windows import Windowed
from vmt.passes.fuse import fuse_projections
from vmt.passes.linear import pack_blocks


def plain(batch, tokens, causal=False, **changes):
    layers = Layers(**{"width": 128, "heads": 2, "mlp_ratio": 1.25} | changes)
    block = scrambled(layers.make_block(0, attention=layers.make_attention()), 0.1).train()
    return block, torch.randn(batch, tokens, layers.width), Context(causal=causal)


def windows():
    layers = Layers(width=96, heads=3, mlp_ratio=1)
    block = layers.make_block(0, attention=Windowed(layers.make_attention(GridBias(3, (7, 7))), 7, 3))
    return scrambled(block, 0.1).train(), torch.randn(9, 7 * 14, 96), Context(grid=(7, 14))


def merged():
    block, x, ctx = plain(2, 90)
    return block.eval(), x, ctx.but(bias=torch.rand(2, 1, 1, 90) * 3)


CASES = {
    "197 tokens": partial(plain, 2, 197),
    "128 tokens": partial(plain, 1, 128, activation="gelu_tanh", heads=4),
    "50 tokens": partial(plain, 3, 50, activation="quick_gelu"),
    "causal": partial(plain, 2, 11, True, activation="silu"),
    "windows": windows,
    "merged": merged,
}


def with_kernels(block, dtype):
    """A copy, packed as `optimize` would if it does not train."""
    from vmt.passes.gpu_kernels import use_gpu_kernels

    fast = copy.deepcopy(block)
    if not block.training:
        fuse_projections(fast)
        pack_blocks(fast, dtype, dtype)
    use_gpu_kernels(fast)
    return fast


def gaps(name, device, dtype):
    """Of the output and of each gradient, over its norm. The keys' bias is left out, as its gradient is zero."""
    torch.manual_seed(0)
    block, x, ctx = CASES[name]()
    ctx = ctx.but(bias=None if ctx.bias is None else ctx.bias.to(device))
    x, grad, found = x.to(device).requires_grad_(), torch.randn_like(x, device=device), []
    fast = with_kernels(block.to(device), dtype)
    for model in (block, fast):
        with (
            torch.autocast(device, dtype, model is fast and block.training),
            torch.set_grad_enabled(block.training),
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        ):
            update = model(x, ctx) - x
        assert sum(each.name.startswith("vmt::") for each in profile.events()) >= 2 * (model is fast)
        weights = [each for key, each in model.named_parameters() if "key.bias" not in key]
        found.append([update, *(torch.autograd.grad(update, [x, *weights], grad) if block.training else ())])
    return [((ours - exact).norm() / exact.norm()).item() for exact, ours in zip(*found, strict=True)]


if __name__ == "__main__":
    print(json.dumps({name: gaps(name, "cpu", torch.float16) for name in CASES}))
