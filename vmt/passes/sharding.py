"""Spreading a model's weights over processes."""

from functools import partial
from typing import Any

from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from vmt.nn.attention import Attention
from vmt.nn.feed_forward import FeedForward
from vmt.nn.stack import Block


def split_layers(model: nn.Module, mesh: DeviceMesh) -> None:
    """Tensor parallelism: each process takes some heads and some hidden units. What does not divide stays whole."""
    for module in list(model.modules()):
        if isinstance(module, Attention) and not list(module.kernel.parameters()):
            if module.project.kv_heads % mesh.size() == 0 and _split(module, mesh, "out"):
                module.project.heads //= mesh.size()
                module.project.kv_heads //= mesh.size()
                module.kernel.register_forward_pre_hook(partial(_own_heads_bias, mesh))
        elif isinstance(module, FeedForward) and module.get_parameter("up.weight").shape[0] % mesh.size() == 0:
            _split(module, mesh, "down")


def _split(module: nn.Module, mesh: DeviceMesh, last: str) -> bool:
    layers = {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    if any(type(layer) is not nn.Linear for layer in layers.values()):  # they have adapters
        return False
    if module.inner_norm is not None or getattr(getattr(module, "project", None), "qk_norm", None):
        return False  # such a norm needs all the units, or the gradients of all the heads
    parallelize_module(
        module, mesh, {name: RowwiseParallel() if name == last else ColwiseParallel() for name in layers}
    )
    return True


def _own_heads_bias(mesh: DeviceMesh, kernel: nn.Module, inputs: Any) -> Any:
    """Through a DTensor, so that every process gets the whole gradient of the bias's table."""
    *heads, ctx = inputs
    if ctx.bias is None or ctx.bias.shape[1] == 1:
        return inputs
    bias = DTensor.from_local(ctx.bias, mesh, [Replicate()]).redistribute(mesh, [Shard(1)]).to_local()
    return *heads, ctx.but(bias=bias)


def shard_blocks(root: nn.Module, mesh: DeviceMesh) -> None:
    """FSDP2: a block's weights are whole only while it runs. All other weights are while `root` does."""
    for block in list(root.modules()):
        if isinstance(block, Block):
            fully_shard(block, mesh=mesh)
    fully_shard(root, mesh=mesh)
