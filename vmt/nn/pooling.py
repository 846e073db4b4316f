"""Many tokens to one vector, by a learned query."""

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.stack import Residual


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
