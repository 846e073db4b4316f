"""Residuals make a block, and blocks make a stack. All take and give (batch, tokens, width)."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.ops.dropout import dropout


def _as_multiplied(x: Tensor) -> Tensor:
    """Under autocast, each layer that reads `x` would otherwise convert it, and keep a copy of its own."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def normed(norm: nn.Module | None, x: Tensor) -> Tensor:
    """For a norm inside a branch, whose input may be narrower than its weights."""
    return x if norm is None else norm(x.to(norm.get_parameter("weight").dtype)).to(x.dtype)


class OutputNorm(nn.LayerNorm):
    """As a residual's gate, it normalizes what the branch gives: res-post-norm."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))


class LayerScale(nn.Module):
    """A learned factor for each channel."""

    def __init__(self, width: int, start: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), start))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class TanhGate(nn.Module):
    """Starts shut, so that a new branch changes nothing until it has learned."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight.tanh()


class Residual(nn.Module):
    """The only place that knows where the norm goes, and what scales or drops a branch."""

    survival: Tensor | None = None
    """`1 - drop_path`, for a compiler, which would make a graph for each block's own number."""

    def __init__(
        self,
        branch: nn.Module,
        norm: nn.Module,
        post_norm: bool = False,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.norm, self.branch, self.gate = norm, branch, gate
        self.post_norm, self.dropout, self.drop_path = post_norm, dropout, drop_path

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        if not (self.training and (self.survival is not None or self.drop_path)):
            x = ctx.kept(x) + self._update(x, ctx)
        elif x.is_cpu and ctx.is_shared and ctx.keep is None and not torch.compiler.is_compiling():
            x = self._for_some(x, ctx)  # a GPU would have to wait for their count
        else:
            update, survival = self._update(x, ctx), 1 - self.drop_path if self.survival is None else self.survival
            survives = torch.rand(update.shape[0], 1, 1, device=x.device) < survival
            x = ctx.kept(x) + update * (survives / survival).to(update.dtype)
        return self.norm(x) if self.post_norm else x

    def _update(self, x: Tensor, ctx: Context) -> Tensor:
        update = ctx.run(self.branch, _as_multiplied(x if self.post_norm else self.norm(x)))
        return dropout(update if self.gate is None else self.gate(update), self.dropout, self.training)

    def _for_some(self, x: Tensor, ctx: Context) -> Tensor:
        """Stochastic depth that does not compute the samples that it drops."""
        kept, scale = (torch.rand(len(x)) >= self.drop_path).nonzero()[:, 0], 1 / (1 - self.drop_path)
        if len(kept) in (0, len(x)):  # even with none, every weight gets a gradient
            return x.add(self._update(x, ctx), alpha=scale if len(kept) else 0)
        return x.index_add(0, kept, self._update(x.index_select(0, kept), ctx).to(x.dtype), alpha=scale)


class Block(nn.Module):
    """Named residuals, in order. The first one mixes the tokens, and leaves only those of `ctx.keep`."""

    def __init__(self, residuals: Mapping[str, Residual]) -> None:
        super().__init__()  # not a ModuleDict, which FSDP2 refuses to shard
        for name, residual in residuals.items():
            self.add_module(name, residual)

    def __getitem__(self, name: str) -> nn.Module:
        return self.get_submodule(name)

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        for residual in self.children():
            x = residual(x, ctx)
            if ctx.keep is not None:
                ctx = ctx.but(keep=None)
        return x


class Stack(nn.Module):
    """Positions, blocks and a final norm. What `positions` puts in the context serves every block."""

    def __init__(
        self,
        blocks: Iterable[Block],
        norm: nn.Module | None = None,
        positions: nn.Module | None = None,
        input_norm: nn.Module | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.positions, self.input_norm, self.dropout = positions, input_norm, dropout
        self.blocks = nn.ModuleList(blocks)
        self.norm = norm

    def _entered(self, x: Tensor, ctx: Context) -> tuple[Tensor, Context]:
        if self.positions is not None:
            x, ctx = self.positions(x, ctx)
        return dropout(x if self.input_norm is None else self.input_norm(x), self.dropout, self.training), ctx

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        x = self.through_blocks(*self._entered(x, ctx))
        return x if self.norm is None else self.norm(x)

    def each_block(self, x: Tensor, ctx: Context) -> list[Tensor]:
        """Every block's output, without the final norm."""
        x, ctx = self._entered(x, ctx)
        return [x := block(x, ctx) for block in self.blocks]

    def through_blocks(self, x: Tensor, ctx: Context) -> Tensor:
        *early, last = self.blocks
        every_token = ctx.but(keep=None)
        for block in early:
            x = block(x, every_token)
        return last(x, ctx)
