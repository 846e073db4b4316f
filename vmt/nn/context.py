"""What belongs to one call rather than to a module."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from vmt.nn.cache import Cache
from vmt.ops.attention import additive, causal_visibility
from vmt.ops.positions import Grid, positions_of


def narrows[Forward](forward: Forward) -> Forward:
    """Marks a `forward` that gives only the rows of `ctx.keep`, to save work. An override does not inherit the mark."""
    vars(forward)["narrows"] = True
    return forward


@dataclass(frozen=True)
class Context:
    """Immutable and passed down, so that a forward pass never changes a module."""

    padding_mask: Tensor | None = None
    """(batch, keys): true on tokens and false on padding. With a cache it covers the cached tokens too."""
    causal: bool = False
    visible: Tensor | None = None
    """(batch or 1, 1, queries, keys): which keys each query may see."""
    bias: Tensor | None = None
    """(batch or 1, heads or 1, queries or 1, keys): added to attention scores."""
    grid: Grid | None = None
    """The shape of the picture's tokens. They follow any tokens that have no place on it."""
    positions: Tensor | None = None
    """(batch or 1, tokens): each token's place in its sequence, where counting would not give it."""
    rotate: Callable[[Tensor], Tensor] | None = None
    """Applied to queries and keys once they are split into heads: RoPE."""
    anchors: Tensor | None = None
    """(batch or 1, tokens, width): added to what queries and keys are made from, but not values."""
    memory: "tuple[Tensor, Context] | None" = None
    """The tokens that cross-attention reads, with their own padding, visibility and anchors."""
    inserted: Tensor | None = None
    """(batch, count, width): vectors that take the places of a row's placeholder tokens, in order."""
    cache: Cache | None = None
    keep: Tensor | None = None
    """(batch or 1, kept): the only tokens whose output is wanted. The last block skips the rest."""

    @property
    def is_shared(self) -> bool:
        """Whether it says the same of every sample, and so serves any part of a batch."""
        each = (self.padding_mask, self.visible, self.bias, self.positions, self.anchors, self.keep, self.inserted)
        return not (self.memory or self.cache) and all(tensor is None or len(tensor) == 1 for tensor in each)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def with_bias(self, bias: Tensor) -> Self:
        return self.but(bias=bias if self.bias is None else self.bias + bias)

    def select(self, rows: Tensor) -> Self:
        """For these rows of the batch. The cache is left to its owner."""
        tensors = {name: each[rows % len(each)] for name, each in vars(self).items() if isinstance(each, Tensor)}
        return self.but(**tensors, memory=self.memory and (self.memory[0][rows], self.memory[1].select(rows)))

    def places(self, x: Tensor) -> Tensor:
        """(batch or 1, tokens): the position of each token of `x`. Cached tokens count, and padding does not."""
        if self.positions is not None:
            return self.positions
        if self.padding_mask is not None:
            return self.uncached(positions_of(self.padding_mask), x)
        return (self.cache.slots(x.shape[1]) if self.cache else torch.arange(x.shape[1], device=x.device))[None]

    def uncached(self, per_key: Tensor, x: Tensor) -> Tensor:
        """Of (batch, keys), such as the padding mask, the columns for the tokens of `x`."""
        return per_key.index_select(1, self.cache.slots(x.shape[1])) if self.cache else per_key

    def kept(self, x: Tensor) -> Tensor:
        """The wanted rows of (batch, tokens, width) or (batch, heads, tokens, width)."""
        if self.keep is None:
            return x
        index = self.keep[:, :, None] if x.ndim == 3 else self.keep[:, None, :, None]
        batch = index.shape[0] if x.shape[0] == 1 else x.shape[0]
        index = index.expand(batch, *x.shape[1:-2], -1, x.shape[-1])
        return x.expand(batch, *x.shape[1:]).gather(-2, index)

    def run(self, module: nn.Module, *inputs: Tensor) -> Tensor:
        """The wanted rows of a mixer's or a kernel's output. One that is not marked by `narrows` never sees `keep`."""
        if self.keep is None or hasattr(module.forward, "narrows"):
            return module(*inputs, self)
        return self.kept(module(*inputs, self.but(keep=None)))

    def without_causal_flag(self, queries: int, keys: int, device: torch.device) -> Self:
        """The same visibility, with causality spelled out as a mask."""
        if not self.causal:
            return self
        past = causal_visibility(queries, keys, device)[None, None]
        return self.but(causal=False, visible=past if self.visible is None else past & self.visible)

    def mask(self, dtype: torch.dtype) -> Tensor | None:
        """Padding, visibility and bias as one term for the kept queries' scores. Not causality."""
        visible = None if self.visible is None else self.kept(self.visible)
        if self.padding_mask is not None:
            padding_mask = self.padding_mask[:, None, None]
            visible = padding_mask if visible is None else visible & padding_mask
        bias = self.bias
        if bias is not None:
            bias = (self.kept(bias) if bias.shape[2] > 1 else bias).to(dtype)
        if visible is None:
            return bias
        return additive(visible, dtype) if bias is None else additive(visible, dtype) + bias
