"""The numbers that describe a Transformer's layers, and the modules that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from vmt.base.card import later
from vmt.base.errors import choose, require
from vmt.nn import long_kernels as long
from vmt.nn.attention import Attention, FromMemory, FromSelf, QKNorm
from vmt.nn.feed_forward import ACTIVATIONS, FeedForward
from vmt.nn.kernels import Fused, Kernel, Plain
from vmt.nn.positions import POSITIONS, Layout, Turning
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
    kv_heads: int | None = later(None)
    """For grouped-query attention: the heads of keys and values, if they are fewer."""
    qk_norm: bool = later(False)
    mlp_ratio: float = 4.0
    activation: str = "gelu"
    gated_mlp: bool = False  # SwiGLU, if the activation is "silu"
    bias: bool = True
    qkv_bias: bool | None = later(None)
    """By default, as `bias`."""
    key_bias: bool = later(True)
    """Whether keys have that bias too."""
    inner_norms: Literal["mlp", "both"] | None = later(None)
    """Sub-LN: the branches that have a norm before their last linear layer."""
    attention_scale: float | None = None
    """By default, one over the root of the head width."""
    mixer: str = later("attention")
    kernel: str = "fused"
    span: int = 128
    """For a long-sequence kernel: its window's radius, its block or segment, its rank, or its features."""
    global_tokens: int = 1
    random_blocks: int = 2
    length: int = 0
    """The most tokens in a sequence, where there is a limit."""
    positions: str = "sinusoidal"
    rope_base: float = later(10_000.0)
    rope_stretch: tuple[float, ...] | None = later(None)
    """What each of RoPE's frequencies is divided by, for a longer context."""
    rope_grid: tuple[float, float, float] | None = later(None)
    """With these as `a`, `b` and `c`, RoPE puts token `i` of a grid's side of `n` at `(i + a) / n * b + c`."""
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
        require(self.heads % (self.kv_heads or 1) == 0, f"{self.kv_heads} KV heads do not divide {self.heads} heads")

    @property
    def per_head(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def scale(self) -> float:
        return self.attention_scale or self.per_head**-0.5

    @property
    def for_long_kernel(self) -> tuple[float, float, int]:
        return self.scale, self.attention_dropout, self.span

    def make_norm(self, width: int = 0) -> nn.Module:
        return choose("norm", self.norm, NORMS)(width or self.width, self.norm_eps)

    def make_positions(self, **layout: Any) -> nn.Module:
        scheme = choose("position scheme", self.positions, POSITIONS)
        rope = Turning(self.rope_base, self.rope_stretch, self.rope_grid)
        return scheme(Layout(self.width, self.heads, self.per_head, self.length, rope=rope, **layout))

    def make_attention(self, positions: nn.Module | None = None) -> Attention:
        inner = self.heads * self.per_head
        bias = self.bias if self.qkv_bias is None else self.qkv_bias
        qk_norm = QKNorm(self.make_norm(self.per_head), self.make_norm(self.per_head)) if self.qk_norm else None
        project = FromSelf(self.width, self.width, inner, self.heads, bias, self.kv_heads, qk_norm=qk_norm)
        if not self.key_bias:
            project.key.register_parameter("bias", None)
        kernel = choose("kernel", self.kernel, KERNELS)(self)
        inner_norm = self.make_norm(inner) if self.inner_norms == "both" else None
        return Attention(project, kernel, nn.Linear(inner, self.width, self.bias), positions, inner_norm)

    def make_cross_attention(self, memory_width: int) -> Attention:
        inner = self.heads * self.per_head
        project = FromMemory(self.width, memory_width, inner, self.heads, self.bias)
        return Attention(project, KERNELS["fused"](self), nn.Linear(inner, self.width, self.bias))

    def make_feed_forward(self) -> FeedForward:
        activation = choose("activation", self.activation, ACTIVATIONS)()
        hidden = round(self.width * self.mlp_ratio)
        inner_norm = self.make_norm(hidden) if self.inner_norms else None
        return FeedForward(self.width, hidden, activation, self.bias, self.gated_mlp, inner_norm)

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
