"""The Vision Transformer. The presets are the plain kind: average pooling and 2-D sinusoids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import ImageInput, later, sides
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
    pool: Literal["average", "token", "attention", "token_and_average"] = "average"
    """The last gives both, side by side."""
    pool_heads: int | None = later(None)
    pool_mlp_ratio: float | None = later(None)
    """Attention pooling's own, where they are not those of the blocks."""
    pools_prefix: bool = later(False)
    """Whether attention pooling also reads the tokens that precede the patches."""
    extra_tokens: int = 0
    """Learned tokens that are not pooled, such as registers. They follow the class token, if any."""
    norm_after_pool: bool = False
    final_norm: bool = later(True)
    mixed_shapes: bool = later(False)
    """Whether rows and columns of zeros at a picture's bottom and right are padding, which is left out."""

    @property
    def pool_layers(self) -> Layers:
        own = {"heads": self.pool_heads, "mlp_ratio": self.pool_mlp_ratio}
        return self.but(**{name: value for name, value in own.items() if value})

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
        require(config.pool in ("average", "token", "attention", "token_and_average"), f"unknown pool {config.pool!r}")
        require(0 < config.patch_size <= min(size), f"image size {size} is below one patch of {config.patch_size}")
        super().__init__(config, ImageInput(size, size), config.num_classes)
        self.embedding_width = config.width * (2 if config.pool == "token_and_average" else 1)
        self.prefix_length = config.pool.startswith("token") + config.extra_tokens
        grid = size[0] // config.patch_size, size[1] // config.patch_size

        self.patches = Patches(config.patch_size, config.width, config.patch_bias)
        prefix = nn.init.normal_(torch.empty(self.prefix_length, config.width), std=0.02)
        self.prefix = nn.Parameter(prefix) if self.prefix_length else None
        positions = config.make_positions(grid=grid, prefix=self.prefix_length)
        self.stack = config.make_stack(positions, final_norm=config.final_norm and not config.norm_after_pool)
        self.pool = AttentionPool(config.pool_layers) if config.pool == "attention" else None
        self.norm = config.make_norm() if config.norm_after_pool else nn.Identity()
        self.head = self.new_head(config.num_classes)
        initialize(self)
        initialize(self.head, std=0.01)

    def tokens(self, pixels: Tensor, keep: Tensor | None = None) -> Tensor:
        """(batch, 3, height, width) to (batch, tokens, width): the prefix, then patches in reading order."""
        return self.stack(*self._embedded(pixels, keep))

    def _embedded(self, pixels: Tensor, keep: Tensor | None = None) -> tuple[Tensor, Context]:
        squares, grid = self.patches.cut(pixels)
        positions = None
        if self.training and self.patch_drop:
            squares, positions = self._some_patches(squares)
        x = self.patches(squares)
        if self.prefix is not None:
            x = torch.cat((self.prefix.expand(x.shape[0], -1, -1), x), 1)
        return x, Context(grid=grid, positions=positions, keep=keep)

    def _as_map(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        return tokens[:, self.prefix_length :].mT.unflatten(2, (pixels.shape[2] // self.config.patch_size, -1))

    def feature_map(self, pixels: Tensor) -> Tensor:
        return self._as_map(self.tokens(pixels), pixels)

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        return [self._as_map(tokens, pixels) for tokens in self.stack.each_block(*self._embedded(pixels))]

    def _some_patches(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """A random share of each picture's patches, and the positions of the prefix and those."""
        batch, count, _ = squares.shape
        chosen = torch.rand(batch, count, device=squares.device).argsort(1)
        chosen = chosen[:, : max(1, round(count * (1 - self.patch_drop)))]
        prefix = torch.arange(self.prefix_length, device=squares.device).expand(batch, -1)
        return squares.take_along_dim(chosen[..., None], 1), torch.cat((prefix, chosen + self.prefix_length), 1)

    def features(self, pixels: Tensor) -> Tensor:
        if self.config.mixed_shapes and len(pixels) > 1 and not (self.training or torch.compiler.is_compiling()):
            return _by_shape(self._pooled, pixels)
        return self._pooled(pixels)

    def _pooled(self, pixels: Tensor) -> Tensor:
        if self.config.pool == "token":
            first = torch.zeros(1, 1, dtype=torch.long, device=pixels.device)
            return self.norm(self.tokens(pixels, keep=first)[:, 0])
        tokens = self.tokens(pixels)
        patches = tokens[:, self.prefix_length :]
        if self.config.pool == "token_and_average":
            return torch.cat((self.norm(tokens[:, 0]), self.norm(patches.mean(1))), 1)
        if self.pool is None:
            return self.norm(patches.mean(1))
        return self.norm(self.pool(tokens if self.config.pools_prefix else patches))

    def pooling_shares(self, patches: int, attention: dict[str, Tensor]) -> Tensor:
        if self.config.pool == "token":
            return F.pad(torch.ones(1), (0, self.prefix_length + patches - 1))
        shares = torch.ones(patches) if self.pool is None else attention["pool.attention"][0].mean(0)[0].cpu()
        shares = F.pad(shares, (self.prefix_length + patches - len(shares), 0))
        shares[0] += patches * (self.config.pool == "token_and_average")
        return shares


def _by_shape(function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    """A row for each picture, without its padding. Pictures of one shape run together."""
    filled = (pixels != 0).any(1)
    sizes = torch.stack([line.shape[1] - line.flip(1).int().argmax(1) for line in (filled.any(2), filled.any(1))], 1)
    shapes, groups = sizes.cpu().unique(dim=0, return_inverse=True)
    parts = [function(pixels[groups == at, :, :height, :width]) for at, (height, width) in enumerate(shapes.tolist())]
    return torch.cat(parts)[groups.argsort(stable=True).argsort()]
