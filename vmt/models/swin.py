"""The Swin Transformer: stages of shifted-window attention on ever coarser grids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import IMAGENET_COLOURS, ImageInput, later, sides
from vmt.base.errors import require
from vmt.models.base import Config, ImageModel
from vmt.nn.attention import CosineQK
from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.nn.patches import Patches
from vmt.nn.positions import ContinuousGridBias, GridBias
from vmt.nn.stack import Block, OutputNorm, Stack
from vmt.nn.windows import PatchMerging, Windowed
from vmt.ops.positions import Grid


@dataclass(frozen=True, kw_only=True)
class SwinConfig(Config):
    family = "swin"

    width: int = 96
    """Of the first stage. Each later one doubles it."""
    depths: tuple[int, ...] = (2, 2, 6, 2)
    heads: tuple[int, ...] = (3, 6, 12, 24)
    window: int | tuple[int, ...] = 7
    """One side for all stages, or one for each."""
    mlp_ratio: float = 4.0
    activation: str = "gelu"
    norm_eps: float = 1e-5
    dropout: float = 0.0
    drop_path: float = 0.0
    image_size: int | tuple[int, int] = 224
    """The usual input, as a side or as height and width. Any other works too."""
    patch_size: int = 4
    num_classes: int = 1000
    version: Literal[1, 2] = later(1)
    """Swin V2 has cosine attention, a norm after each branch and not before, and continuous position biases."""
    first_windows: tuple[int, ...] | None = later(None)
    """In V2, each stage's window in pre-training, if it was another."""
    shift_penalty: float = later(100.0)
    """What parts the tokens that only a shift put into one window."""

    def build(self) -> "Swin":
        return Swin(self)


PRESETS = {
    "swin_micro": SwinConfig(width=32, depths=(2, 2), heads=(1, 2), window=4, mlp_ratio=2, image_size=32),
    "swin_t": SwinConfig(),
    "swin_s": SwinConfig(depths=(2, 2, 18, 2)),
    "swin_b": SwinConfig(width=128, depths=(2, 2, 18, 2), heads=(4, 8, 16, 32)),
}


def _position_bias(config: SwinConfig, stage: int, window: int) -> GridBias:
    if config.version == 1:
        return GridBias(config.heads[stage], (window, window))
    usual = min(window, max(sides(config.image_size)) // config.patch_size >> stage)  # a window shrinks to its grid
    first = config.first_windows[stage] if config.first_windows else 0
    return ContinuousGridBias(config.heads[stage], (window, window), first or usual)


class Stage(nn.Module):
    def __init__(self, config: SwinConfig, number: int) -> None:
        super().__init__()
        layers = Layers(
            width=config.width << number,
            depth=sum(config.depths),  # stochastic depth grows through all the stages
            heads=config.heads[number],
            mlp_ratio=config.mlp_ratio,
            activation=config.activation,
            norm_eps=config.norm_eps,
            dropout=config.dropout,
            drop_path=config.drop_path,
            attention_scale=1.0 if config.version == 2 else None,
            key_bias=config.version == 1,
        )
        window = config.window if isinstance(config.window, int) else config.window[number]

        def block(index: int) -> Block:
            attention = layers.make_attention(_position_bias(config, number, window))
            windowed = Windowed(attention, window, window // 2 * (index % 2), config.shift_penalty)
            made = layers.make_block(sum(config.depths[:number]) + index, attention=windowed)
            if config.version == 2:
                attention.project.qk_norm = CosineQK(layers.heads)
                for residual in made.children():
                    residual.norm, residual.gate = nn.Identity(), OutputNorm(layers.width, layers.norm_eps)
            return made

        merged_norm = layers.make_norm(layers.width * (1 if config.version == 2 else 2))
        self.merge = PatchMerging(layers.width // 2, merged_norm, config.version == 2) if number else None
        self.stack = Stack(map(block, range(config.depths[number])), input_norm=None if number else layers.make_norm())

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        if self.merge is not None:
            x, grid = self.merge(x, grid)
        return self.stack(x, Context(grid=grid)), grid


class Swin(ImageModel):
    config: SwinConfig

    def __init__(self, config: SwinConfig) -> None:
        require(len(config.depths) == len(config.heads), "depths and heads need one number for each stage")
        size = sides(config.image_size)
        super().__init__(config, ImageInput(size, size, **IMAGENET_COLOURS), config.num_classes)
        self.embedding_width = config.width << (len(config.depths) - 1)
        self.patches = Patches(config.patch_size, config.width)
        self.stages = nn.ModuleList(Stage(config, number) for number in range(len(config.depths)))
        self.norm = nn.LayerNorm(self.embedding_width, config.norm_eps)
        self.head = self.new_head(config.num_classes)
        initialize(self, std=0.02)

    def _through_stages(self, pixels: Tensor) -> Iterator[tuple[Tensor, Grid]]:
        below, right = (-side % self.config.patch_size for side in pixels.shape[-2:])
        squares, grid = self.patches.cut(F.pad(pixels, (0, right, 0, below)) if below or right else pixels)
        x = self.patches(squares)
        for stage in self.stages:
            x, grid = stage(x, grid)
            yield x, grid

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        return [x.mT.unflatten(2, grid) for x, grid in self._through_stages(pixels)]

    def feature_map(self, pixels: Tensor) -> Tensor:
        *_, (x, grid) = self._through_stages(pixels)
        return self.norm(x).mT.unflatten(2, grid)
