"""The Vision Transformer. The presets are the plain kind: average pooling and 2-D sinusoids."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import ImageInput, sides
from vmt.base.errors import require
from vmt.models.base import Config, ImageModel
from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.nn.patches import Patches
from vmt.nn.pooling import AttentionPool


@dataclass(frozen=True, kw_only=True)
class ViTConfig(Layers, Config):
    family = "vit"

    image_size: int | tuple[int, int] = 224
    """The usual input, as a side or as height and width. Any other works too."""
    patch_size: int = 16
    patch_bias: bool = True
    num_classes: int = 1000
    pool: Literal["average", "token", "attention"] = "average"
    extra_tokens: int = 0
    """Learned tokens that are not pooled, such as registers. They follow the class token, if any."""
    norm_after_pool: bool = False

    def build(self) -> "ViT":
        return ViT(self)


PRESETS = {
    "vit_micro": ViTConfig(width=64, depth=4, heads=2, mlp_ratio=2, image_size=32, patch_size=8),
    "vit_ti16": ViTConfig(width=192, heads=3),
    "vit_s16": ViTConfig(width=384, heads=6),
    "vit_s32": ViTConfig(width=384, heads=6, patch_size=32),
    "vit_b16": ViTConfig(width=768, heads=12),
    "vit_b32": ViTConfig(width=768, heads=12, patch_size=32),
    "vit_l16": ViTConfig(width=1024, depth=24, heads=16),
}


class ViT(ImageModel):
    config: ViTConfig
    patch_drop = 0.0
    """The share of patches that training leaves out."""

    def __init__(self, config: ViTConfig) -> None:
        size = sides(config.image_size)
        require(config.pool in ("average", "token", "attention"), f"unknown pool {config.pool!r}")
        require(0 < config.patch_size <= min(size), f"image size {size} is below one patch of {config.patch_size}")
        super().__init__(config, ImageInput(size, size), config.num_classes)
        self.embedding_width = config.width
        self.prefix_length = (config.pool == "token") + config.extra_tokens
        grid = size[0] // config.patch_size, size[1] // config.patch_size

        self.patches = Patches(config.patch_size, config.width, config.patch_bias)
        prefix = nn.init.normal_(torch.empty(self.prefix_length, config.width), std=0.02)
        self.prefix = nn.Parameter(prefix) if self.prefix_length else None
        positions = config.make_positions(grid=grid, prefix=self.prefix_length)
        self.stack = config.make_stack(positions, final_norm=not config.norm_after_pool)
        self.pool = AttentionPool(config) if config.pool == "attention" else None
        self.norm = config.make_norm() if config.norm_after_pool else nn.Identity()
        self.head = self.new_head(config.num_classes)
        initialize(self)
        initialize(self.head, std=0.01)

    def tokens(self, pixels: Tensor, keep: Tensor | None = None) -> Tensor:
        """(batch, 3, height, width) to (batch, tokens, width): the prefix, then patches in reading order."""
        squares, grid = self.patches.cut(pixels)
        positions = None
        if self.training and self.patch_drop:
            squares, positions = self._some_patches(squares)
        x = self.patches(squares)
        if self.prefix is not None:
            x = torch.cat((self.prefix.expand(x.shape[0], -1, -1), x), 1)
        return self.stack(x, Context(grid=grid, positions=positions, keep=keep))

    def feature_map(self, pixels: Tensor) -> Tensor:
        rows = pixels.shape[2] // self.config.patch_size
        return self.tokens(pixels)[:, self.prefix_length :].mT.unflatten(2, (rows, -1))

    def _some_patches(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """A random share of each picture's patches, and the positions of the prefix and those."""
        batch, count, _ = squares.shape
        chosen = torch.rand(batch, count, device=squares.device).argsort(1)
        chosen = chosen[:, : max(1, round(count * (1 - self.patch_drop)))]
        prefix = torch.arange(self.prefix_length, device=squares.device).expand(batch, -1)
        return squares.take_along_dim(chosen[..., None], 1), torch.cat((prefix, chosen + self.prefix_length), 1)

    def features(self, pixels: Tensor) -> Tensor:
        if self.config.pool == "token":
            first = torch.zeros(1, 1, dtype=torch.long, device=pixels.device)
            return self.norm(self.tokens(pixels, keep=first)[:, 0])
        patches = self.tokens(pixels)[:, self.prefix_length :]
        return self.norm(patches.mean(1) if self.pool is None else self.pool(patches))

    def pooling_shares(self, patches: int, attention: dict[str, Tensor]) -> Tensor:
        if self.config.pool == "token":
            return F.pad(torch.ones(1), (0, self.prefix_length + patches - 1))
        shares = torch.ones(patches) if self.pool is None else attention["pool.attention"][0].mean(0)[0].cpu()
        return F.pad(shares, (self.prefix_length, 0))
