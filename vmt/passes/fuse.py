"""Rewrites that leave fewer and larger operations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.attention import Attention, FromSelf, Triple, split_heads
from vmt.nn.context import Context
from vmt.nn.convolution import Convolution
from vmt.nn.feed_forward import FeedForward
from vmt.nn.positions import GridBias
from vmt.nn.stack import LayerScale, Residual
from vmt.nn.windows import Windowed
from vmt.passes.linear import InferenceLayer, linear_from
from vmt.passes.rewrite import replace_modules


class FusedFromSelf(FromSelf):
    """Queries, keys and values from one matmul."""

    def __init__(self, separate: FromSelf) -> None:
        nn.Module.__init__(self)
        parts = separate.query, separate.key, separate.value
        biases: list[Tensor] = [
            torch.zeros(len(it.weight), device=it.weight.device) if it.bias is None else it.bias for it in parts
        ]
        bias = None if separate.query.bias is None else torch.cat(biases)
        self.heads, self.kv_heads, self.qk_norm = separate.heads, separate.kv_heads, separate.qk_norm
        self.all = linear_from(torch.cat([part.weight for part in parts]), bias)

    def project(self, x: Tensor, ctx: Context) -> Triple:
        counts = [self.heads, self.kv_heads, self.kv_heads]
        query, key, value = split_heads(self.all(x), sum(counts)).split(counts, 1)
        if ctx.anchors is not None:
            query, key, _ = split_heads(self.all(x + ctx.anchors), sum(counts)).split(counts, 1)
        return query, key, value


def fuse_projections(model: nn.Module) -> None:
    replace_modules(model, lambda module: FusedFromSelf(module) if type(module) is FromSelf else None)


class KeptBias(nn.Module):
    """With fixed weights, a window's bias changes only with the picture's size."""

    def __init__(self, positions: GridBias, dtype: torch.dtype) -> None:
        super().__init__()
        self.positions, self.dtype = positions, dtype
        self.last: tuple[object, Tensor | None, Tensor | None] = (None, None, None)

    def forward(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        if torch.compiler.is_compiling():
            return self.positions(x, ctx)
        case, mask, bias = self.last
        if case != (ctx.grid, x.device) or mask is not ctx.bias:
            bias = self.positions(x, ctx)[1].bias.to(self.dtype)
            self.last = (ctx.grid, x.device), ctx.bias, bias
        return x, ctx.but(bias=bias)


def keep_window_biases(model: nn.Module, dtype: torch.dtype) -> None:
    for module in list(model.modules()):
        if isinstance(module, Windowed) and isinstance(module.attention.positions, GridBias):
            module.attention.positions = KeptBias(module.attention.positions, dtype)


def fold_layer_scale(model: nn.Module) -> None:
    """Move each branch's scale into its last linear layer."""
    for residual in model.modules():
        if isinstance(residual, Residual) and isinstance(residual.gate, LayerScale):
            name = {Attention: "out", FeedForward: "down"}.get(type(residual.branch))
            if name and isinstance(last := getattr(residual.branch, name), nn.Linear):
                scale = residual.gate.weight
                bias = None if last.bias is None else last.bias * scale
                setattr(residual.branch, name, linear_from(last.weight * scale[:, None], bias))
                residual.gate = None


class InferenceConvolution(InferenceLayer):
    """With its batch norm folded in."""

    def __init__(self, layer: Convolution, dtype: torch.dtype) -> None:
        weight, bias = layer.folded()
        super().__init__(weight.contiguous(memory_format=torch.channels_last), bias, dtype)
        self.stride, self.padding, self.relu = layer.stride, layer.padding, layer.relu

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if self.lowered:
            return self.lowered(x, shortcut)
        y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
        y = y if shortcut is None else y.add_(shortcut)
        return y.relu_() if self.relu else y


def fold_batch_norms(model: nn.Module, dtype: torch.dtype) -> None:
    replace_modules(model, lambda each: InferenceConvolution(each, dtype) if isinstance(each, Convolution) else None)
