"""A language model that reads a picture's tokens in line with the text: Idefics 3 and SmolVLM."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.models.base import Config, EntryPoint, headless_tower
from vmt.models.decoder import Decoder, DecoderConfig
from vmt.models.vit import PRESETS as VITS
from vmt.nn.context import Context


@dataclass(frozen=True, kw_only=True)
class VisionLanguageConfig(DecoderConfig):
    """The language model's settings, and these."""

    family = "vision_language"

    image: Config = VITS["vit_b16"]
    shuffle: int = 4
    """Each square of patches with this side becomes one token."""
    picture_id: int = 2
    """The placeholder for one token of a picture."""
    caption_request: str = "Describe this image in one sentence."
    """What the model is asked for a caption, in training and in use."""

    def build(self) -> "VisionLanguage":
        return VisionLanguage(self)


class VisionLanguage(Decoder):
    config: VisionLanguageConfig
    abilities = (*Decoder.abilities, "caption", "answer")

    def __init__(self, config: VisionLanguageConfig) -> None:
        super().__init__(config)
        self.image = headless_tower(config.image)
        self.connector = nn.Sequential(nn.Linear(self.image.embedding_width * config.shuffle**2, config.width, False))
        self.update_card(image=self.image.card.image)

    def entry_points(self) -> dict[str, EntryPoint]:
        return {}  # the language model's would leave out the pictures

    def freeze_pretrained(self) -> None:
        """Only the language model is tuned, so each picture needs encoding once."""
        self.image.requires_grad_(False)
        self.connector.requires_grad_(False)

    def look(self, pixels: Tensor) -> Tensor:
        """(tiles, 3, height, width) to (tiles, tokens, width)."""
        grid, side = self.image.feature_map(pixels), self.config.shuffle
        require(
            grid.shape[2] % side == grid.shape[3] % side == 0, f"a tile's side must be a multiple of {side} patches"
        )
        squares = grid.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 3, 5, 1)
        return self.connector(squares.flatten(3).flatten(1, 2)).to(grid.dtype)

    def forward(self, ids: Tensor, pixels: Tensor | None = None, padding_mask: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """(batch, tokens, vocabulary). `pixels` is (batch, tiles, 3, height, width): each row's tiles, in order."""
        seen = None if pixels is None else self.look(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2])
        return self.tokens.logits(self.decode(ids, self.context(ids, seen, padding_mask)))

    def context(self, ids: Tensor, seen: Tensor | None, padding_mask: Tensor | None = None) -> Context:
        """`seen` (batch, tiles, tokens, width) fills the places of `picture_id`. A row's spare tiles are unused."""
        return Context(causal=True, padding_mask=padding_mask, inserted=None if seen is None else seen.flatten(1, 2))

    def begin(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Context]:
        return inputs["ids"], self.context(inputs["ids"], inputs.get("seen"), inputs.get("padding_mask"))

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        x = self.embed(ids)
        if ctx.inserted is not None:
            places = ids == self.config.picture_id
            rows = (places.cumsum(1) - 1).clamp(0, ctx.inserted.shape[1] - 1)
            x = torch.where(places[..., None], ctx.inserted.take_along_dim(rows[..., None], 1).to(x.dtype), x)
        return self.stack(x, ctx.but(inserted=None))
