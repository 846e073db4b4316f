"""Blocks that run on vmt's Triton kernels where those fit a call. The weights and their names stay as they are."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.attention import Attention, FromSelf
from vmt.nn.context import Context, narrows
from vmt.nn.feed_forward import FeedForward, QuickGELU
from vmt.nn.kernels import Fused
from vmt.ops.gpu import attention, feed_forward, windows
from vmt.passes.fuse import FusedFromSelf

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
        if any(each is not None for each in unusual) or x.dtype not in _HALF or not (small or short):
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
            mask = ctx.without_causal_flag(tokens, tokens, x.device).mask(x.dtype)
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


def curve_of(activation: nn.Module | None) -> str | None:
    name = {nn.GELU: "gelu", QuickGELU: "quick_gelu", nn.SiLU: "silu"}.get(type(activation))
    return "gelu_tanh" if getattr(activation, "approximate", "") == "tanh" else name


def use_gpu_kernels(model: nn.Module) -> None:
    """In place. A layer with an adapter, or of a type of the user's, is left alone."""
    for module in model.modules():
        if type(module) is Attention and _is_plain(module):
            module.__class__ = PackedAttention
        elif type(module) is FeedForward and (curve := curve_of(module.activation)):
            linear = all(type(each) is nn.Linear and each.bias is not None for each in (module.up, module.down))
            if linear and module.gated is None:
                module.__class__ = FusedFeedForward
                module.curve = curve  # type: ignore[assignment]


def _is_plain(module: Attention) -> bool:
    project, layers = module.project, list(module.project.children())
    fused = type(project) is FusedFromSelf
    if not (fused or (type(project) is FromSelf and all(type(each) is nn.Linear for each in layers))):
        return False
    head_width = sum(cast(int, each.out_features) for each in layers) // (3 * project.heads)
    return type(module.kernel) is Fused and not module.kernel.dropout and head_width in (16, 32, 64)
