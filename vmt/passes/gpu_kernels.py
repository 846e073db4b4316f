"""Blocks that run on vmt's Triton kernels where those fit a call. The weights and their names stay as they are."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.attention import Attention, FromSelf
from vmt.nn.context import Context, narrows
from vmt.nn.feed_forward import FeedForward, QuickGELU
from vmt.nn.kernels import Fused
from vmt.nn.positions import GridBias
from vmt.ops.gpu import attention, feed_forward, windows
from vmt.passes.fuse import FusedFromSelf, KeptBias
from vmt.passes.linear import InferenceLinear

_HALF = (torch.bfloat16, torch.float16)


class PackedAttention(Attention):
    """One matmul makes the queries, keys and values, and one kernel reads them where they lie."""

    @narrows
    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        tokens, project = x.shape[1], self.project
        unusual = (ctx.padding_mask, ctx.visible, ctx.rotate, ctx.anchors, ctx.cache, ctx.keep)
        per_key = ctx.bias is not None and ctx.bias.shape[:3] == (x.shape[0], 1, 1) and not torch.is_grad_enabled()
        small = tokens <= windows.MOST_TOKENS and not per_key
        short = tokens <= attention.MOST_TOKENS and not (ctx.causal or self.positions) and (ctx.bias is None or per_key)
        dtype = getattr(project.all, "dtype", x.dtype) if isinstance(project, FusedFromSelf) else x.dtype
        if any(each is not None for each in unusual) or dtype not in _HALF or not (small or short):
            return super().forward(x, ctx)
        if self.positions is not None:
            x, ctx = self.positions(x, ctx)
        if isinstance(project, FusedFromSelf):
            packed = project.all(x)
        else:
            parts = project.query, project.key, project.value
            bias = None if parts[0].bias is None else torch.cat([each.bias for each in parts])
            packed = F.linear(x, torch.cat([each.weight for each in parts]), bias)
        packed = packed.unflatten(2, (3, project.heads, -1))
        if small:
            mask = ctx.without_causal_flag(tokens, tokens, x.device).mask(dtype)
            return self.out(windows.window_attention(packed, mask, self.kernel.scale))
        keys = None if ctx.bias is None else ctx.bias[:, 0, 0]
        return self.out(attention.short_attention(packed, keys, self.kernel.scale)[0])


class FusedFeedForward(FeedForward):
    curve: str
    up: nn.Linear
    down: nn.Linear

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        if x.dtype not in _HALF:
            return super().forward(x, ctx)
        up, down = self.up.weight.to(x.dtype), self.down.weight.to(x.dtype)
        y = feed_forward.FeedForward.apply(x.flatten(0, -2), up, self.up.bias, down, self.curve)
        return y.view(x.shape) + self.down.bias


class ActivatedLinear(InferenceLinear):
    curve: str

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        rows = x.to(self.dtype).flatten(0, -2)
        return feed_forward.activated(rows, self.weight, self.bias, self.curve, False)[0].unflatten(0, x.shape[:-1])


def curve_of(activation: nn.Module | None) -> str | None:
    name = {nn.GELU: "gelu", QuickGELU: "quick_gelu", nn.SiLU: "silu"}.get(type(activation))
    return "gelu_tanh" if getattr(activation, "approximate", "") == "tanh" else name


def use_gpu_kernels(model: nn.Module) -> None:
    """In place. A layer that has an adapter, is split between processes or is of the user's type is left alone."""
    for module in model.modules():
        curve = curve_of(getattr(module, "activation", None))
        if type(module) is Attention and _is_plain(module):
            module.__class__ = PackedAttention
        elif type(module) is FeedForward and curve and module.gated is None and module.inner_norm is None:
            if all(_is_linear(each) and each.bias is not None for each in (module.up, module.down)):
                module.__class__, vars(module)["curve"] = FusedFeedForward, curve
        elif type(module) is InferenceLinear and curve and module.bias is not None and module.dtype in _HALF:
            module.__class__, vars(module)["curve"] = ActivatedLinear, curve


def _is_linear(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter


def _is_plain(module: Attention) -> bool:
    project, layers = module.project, list(module.project.children())
    if not (type(project) is FusedFromSelf or (type(project) is FromSelf and all(map(_is_linear, layers)))):
        return False
    if project.qk_norm is not None or module.inner_norm is not None or project.kv_heads != project.heads:
        return False
    if len({each.bias is None for each in layers}) > 1:
        return False
    head_width = sum(cast(int, each.out_features) for each in layers) // (3 * project.heads)
    only_bias = isinstance(module.positions, GridBias | KeptBias | None)
    return only_bias and type(module.kernel) is Fused and not module.kernel.dropout and head_width in (16, 32, 64)
