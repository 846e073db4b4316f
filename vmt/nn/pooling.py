"""Many tokens to one vector or a few, by learned queries."""

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.nn.stack import Residual
from vmt.ops.positions import angles, sinusoids


class AttentionPool(nn.Module):
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.probe = nn.Parameter(nn.init.normal_(torch.empty(1, layers.width), std=0.02))
        self.attention = layers.make_cross_attention(layers.width)
        self.mlp = Residual(layers.make_feed_forward(), layers.make_norm())

    def forward(self, x: Tensor) -> Tensor:
        """(batch, tokens, width) to (batch, width)."""
        ctx = Context(memory=(x, Context()))
        pooled = self.attention(self.probe.expand(x.shape[0], -1, -1), ctx)
        return self.mlp(pooled.to(x.dtype), ctx)[:, 0]


class Resampler(nn.Module):
    """A Perceiver: latents attend to each other and to any number of tokens, from any number of frames."""

    def __init__(self, layers: Layers, latents: int, source_width: int) -> None:
        super().__init__()
        self.latents = nn.Parameter(nn.init.normal_(torch.empty(latents, layers.width), std=0.02))
        self.source_norm = nn.LayerNorm(source_width)
        self.stack = layers.make_stack(None, memory_width=source_width)
        initialize(self)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, tokens, source_width) to (batch, latents, width)."""
        times = sinusoids(angles(torch.arange(x.shape[1], device=x.device), x.shape[-1] // 2))
        memory = (self.source_norm(x) + (times - times[0])[:, None]).flatten(1, 2)
        return self.stack(self.latents.expand(len(x), -1, -1), Context(memory=(memory, Context())))
