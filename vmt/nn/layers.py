"""The numbers that describe a Transformer's layers, and the modules that they make."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from vmt.base.errors import choose, require
from vmt.nn import long_kernels as long
from vmt.nn.attention import Attention, FromMemory, FromSelf
from vmt.nn.feed_forward import ACTIVATIONS, FeedForward
from vmt.nn.kernels import Fused, Kernel, Plain
from vmt.nn.positions import POSITIONS, Layout
from vmt.nn.stack import Block, LayerScale, Residual, Stack

NORMS: dict[str, Callable[[int, float], nn.Module]] = {"layer": nn.LayerNorm, "rms": nn.RMSNorm}

KERNELS: dict[str, Callable[["Layers"], Kernel]] = {
    "fused": lambda layers: Fused(layers.scale, layers.attention_dropout),
    "plain": lambda layers: Plain(layers.scale, layers.attention_dropout),
    "longformer": lambda layers: long.SlidingWindow(*layers.for_long_kernel, layers.global_tokens),
    "bigbird": lambda layers: long.BlockSparse(*layers.for_long_kernel, layers.global_tokens, layers.random_blocks),
    "transformer_xl": lambda layers: long.Segments(*layers.for_long_kernel),
    "linformer": lambda layers: long.LowRank(*layers.for_long_kernel, layers.length),
    "performer": lambda layers: long.RandomFeatures(layers.scale, layers.span, layers.per_head),
}
"""The self-attention kernels that a config can name. Add to it to use your own."""

MIXERS: dict[str, Callable[["Layers"], nn.Module]] = {"attention": lambda layers: layers.make_attention()}
"""What a config can name as a block's first branch: `forward(x, ctx)`, from (batch, tokens, width) to the same."""


@dataclass(frozen=True, kw_only=True)
class Layers:
    width: int = 384
    depth: int = 12
    heads: int = 6
    head_width: int | None = None
    """By default, the width over the heads."""
    mlp_ratio: float = 4.0
    activation: str = "gelu"
    gated_mlp: bool = False  # SwiGLU, if the activation is "silu"
    bias: bool = True
    attention_scale: float | None = None
    """By default, one over the root of the head width."""
    mixer: str = field(default="attention", metadata={"omit_default": True})
    kernel: str = "fused"
    span: int = 128
    """For a long-sequence kernel: its window's radius, its block or segment, its rank, or its features."""
    global_tokens: int = 1
    random_blocks: int = 2
    length: int = 0
    """The most tokens in a sequence, where there is a limit."""
    positions: str = "sinusoidal"
    norm: str = "layer"
    norm_eps: float = 1e-6
    post_norm: bool = False
    """Post-LN, as first published. Pre-LN, the default, trains stably at any depth."""
    input_norm: bool = False
    layer_scale: float | None = None
    dropout: float = 0.0
    attention_dropout: float = 0.0
    drop_path: float = 0.0
    """Stochastic depth: the last block's chance of being skipped. It grows from zero in the first."""

    def __post_init__(self) -> None:
        for name in ("width", "depth", "heads", "mlp_ratio", "span"):
            require(getattr(self, name) > 0, f"{name} must be positive, not {getattr(self, name)}")
        for name in ("dropout", "attention_dropout", "drop_path"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1")
        whole = self.head_width or self.width % self.heads == 0
        require(whole, f"{self.heads} heads do not divide the width {self.width}")

    @property
    def per_head(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def scale(self) -> float:
        return self.attention_scale or self.per_head**-0.5

    @property
    def for_long_kernel(self) -> tuple[float, float, int]:
        return self.scale, self.attention_dropout, self.span

    def make_norm(self) -> nn.Module:
        return choose("norm", self.norm, NORMS)(self.width, self.norm_eps)

    def make_positions(self, **layout: Any) -> nn.Module:
        scheme = choose("position scheme", self.positions, POSITIONS)
        return scheme(Layout(self.width, self.heads, self.per_head, self.length, **layout))

    def make_attention(self, positions: nn.Module | None = None) -> Attention:
        inner = self.heads * self.per_head
        project = FromSelf(self.width, self.width, inner, self.heads, self.bias)
        kernel = choose("kernel", self.kernel, KERNELS)(self)
        return Attention(project, kernel, nn.Linear(inner, self.width, self.bias), positions)

    def make_cross_attention(self, memory_width: int) -> Attention:
        inner = self.heads * self.per_head
        project = FromMemory(self.width, memory_width, inner, self.heads, self.bias)
        return Attention(project, KERNELS["fused"](self), nn.Linear(inner, self.width, self.bias))

    def make_feed_forward(self) -> FeedForward:
        activation = choose("activation", self.activation, ACTIVATIONS)()
        return FeedForward(self.width, round(self.width * self.mlp_ratio), activation, self.bias, self.gated_mlp)

    def make_block(self, index: int, **branches: nn.Module) -> Block:
        """Block number `index`: the given branches, then a feed-forward one, each in a residual."""
        drop_path = self.drop_path * index / max(self.depth - 1, 1)

        def residual(branch: nn.Module) -> Residual:
            gate = None if self.layer_scale is None else LayerScale(self.width, self.layer_scale)
            return Residual(branch, self.make_norm(), self.post_norm, self.dropout, drop_path, gate)

        branches["mlp"] = self.make_feed_forward()
        return Block({name: residual(branch) for name, branch in branches.items()})

    def make_stack(self, positions: nn.Module | None, memory_width: int = 0, final_norm: bool = True) -> Stack:
        """With a `memory_width`, each block has cross-attention. Post-LN blocks need no final norm."""

        def block(index: int) -> Block:
            mixer = choose("mixer", self.mixer, MIXERS)(self)
            branches = {"attention" if self.mixer == "attention" else "mixer": mixer}
            if memory_width:
                branches["cross"] = self.make_cross_attention(memory_width)
            return self.make_block(index, **branches)

        return Stack(
            map(block, range(self.depth)),
            self.make_norm() if final_norm and not self.post_norm else None,
            positions,
            self.make_norm() if self.input_norm else None,
            self.dropout,
        )


def initialize(module: nn.Module, std: float | None = None) -> None:
    """Start every linear layer in `module` with no bias, and normal weights (by default, Glorot's)."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=std or (2 / sum(layer.weight.shape)) ** 0.5)
            if layer.bias is not None:
                nn.init.constant_(layer.bias, 0.0)
