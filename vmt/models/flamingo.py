"""A language model that sees (Alayrac et al. 2022): gated cross-attention to resampled pictures."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor, nn

from vmt.base.errors import VmtError, require
from vmt.models.base import Config, EntryPoint, ImageModel, headless_tower
from vmt.models.decoder import Decoder, DecoderConfig
from vmt.models.vit import PRESETS as VITS
from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.nn.pooling import Resampler
from vmt.nn.stack import Block, Residual, TanhGate


@dataclass(frozen=True, kw_only=True)
class FlamingoConfig(DecoderConfig):
    """The language model's settings, and these."""

    family = "flamingo"

    image: Config = VITS["vit_b32"]
    picture_id: int = 2
    """The token that stands for a picture: the language model's end of text."""
    latents: int = 8
    """Vectors for each picture or video."""
    resampler_width: int = 384
    resampler_depth: int = 2
    cross_heads: int = 6
    cross_mlp_ratio: float = 1.0
    cross_every: int = 1
    """The language model's blocks for each gated one."""
    cross_dropout: float = 0.1

    def build(self) -> "Flamingo":
        return Flamingo(self)


_MICRO = {"width": 64, "depth": 2, "heads": 2, "length": 64, "positions": "rotary", "scale_embeddings": True}
PRESETS = {
    "flamingo_micro": FlamingoConfig(image=VITS["vit_micro"], resampler_width=64, cross_heads=2).but(
        **_MICRO, vocabulary=1024, resampler_depth=1, latents=4
    )
}


class Flamingo(Decoder):
    config: FlamingoConfig
    abilities = (*Decoder.abilities, "caption")

    def __init__(self, config: FlamingoConfig) -> None:
        super().__init__(config)
        self.image = tower = headless_tower(config.image)
        small = Layers(width=config.resampler_width, heads=config.cross_heads, dropout=config.cross_dropout)
        self.resampler = Resampler(replace(small, depth=config.resampler_depth), config.latents, tower.embedding_width)
        self.no_picture = nn.Parameter(torch.zeros(1, small.width))
        wide = replace(small, width=config.width, head_width=small.per_head, mlp_ratio=config.cross_mlp_ratio)
        for index in reversed(range(0, config.depth, config.cross_every)):
            branches = {"cross": wide.make_cross_attention(small.width), "mlp": wide.make_feed_forward()}
            gated = {
                name: Residual(branch, wide.make_norm(), dropout=wide.dropout, gate=TanhGate())
                for name, branch in branches.items()
            }
            self.stack.blocks.insert(index, Block(gated))
            initialize(self.stack.blocks[index])
        self.update_card(image=tower.card.image)

    @classmethod
    def around(cls, tower: ImageModel, language: Decoder, **changes: object) -> Self:
        """Both become its frozen parts. Until it is trained, it writes what `language` does."""
        generation = language.card.generation
        require(type(language) is Decoder, f"a {language.config.family} model is not a plain language model")
        if not (generation and generation.end_ids):
            raise VmtError("the language model names no end of text")
        tower.relabel([], [])
        settings = {field.name: getattr(language.config, field.name) for field in fields(DecoderConfig)}
        model = cls(FlamingoConfig(**settings, image=tower.config, picture_id=generation.end_ids[0]).but(**changes))
        plain = [index for index, block in enumerate(model.stack.blocks) if not hasattr(block, "cross")]
        for index, block in zip(plain, language.stack.blocks, strict=True):
            model.stack.blocks[index] = block
        for name in ("positions", "input_norm", "norm"):
            setattr(model.stack, name, getattr(language.stack, name))
        model.image, model.tokens, model.tokenizer = tower, language.tokens, language.tokenizer
        model.update_card(image=tower.card.image, text=language.card.text, generation=generation)
        model.freeze_pretrained()
        return model.eval()

    def freeze_pretrained(self) -> None:
        gated = [block for block in self.stack.blocks if hasattr(block, "cross")]
        ours = {self.no_picture, *(each for part in (self.resampler, *gated) for each in part.parameters())}
        for weight in self.parameters():
            weight.requires_grad &= weight in ours

    def train(self, mode: bool = True) -> Self:
        """Frozen parts keep their dropout off."""
        super().train(mode)
        for part in (self.image, *self.stack.blocks):
            part.train(mode and any(each.requires_grad for each in part.parameters()))
        self.stack.training = mode and self.tokens.weight.requires_grad
        return self

    def entry_points(self) -> dict[str, EntryPoint]:
        return {}  # the language model's would leave out the pictures

    def look(self, pixels: Tensor) -> Tensor:
        """(batch, frames, 3, height, width) to (batch, latents, resampler_width)."""
        return self.resampler(self.image.tokens(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2]))

    def forward(self, ids: Tensor, pixels: Tensor | None = None, padding_mask: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """(batch, tokens, vocabulary). Each `picture_id` in a row stands for its next picture.

        `pixels` is (batch, 3, height, width), with a dimension for pictures after the batch if there are
        several, and then one for frames if they are videos.
        """
        seen = None
        if pixels is not None:
            while pixels.ndim < 6:
                pixels = pixels.unsqueeze(-4)
            seen = self.look(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2])
        return self.tokens.logits(self.decode(ids, self.context(ids, seen, padding_mask)))

    def context(self, ids: Tensor, seen: Tensor | None, padding_mask: Tensor | None = None) -> Context:
        """Lets each token see the latest picture so far, of `seen` (batch, pictures, latents, width)."""
        memory, owners = self.no_picture.expand(len(ids), -1, -1), ids.new_zeros(1)
        marks = ids == self.config.picture_id
        latest = (marks if padding_mask is None else marks & padding_mask).cumsum(1)
        if seen is not None:
            numbers = torch.arange(seen.shape[1] * seen.shape[2], device=ids.device) // seen.shape[2] + 1
            memory, owners = torch.cat((memory, seen.flatten(1, 2)), 1), torch.cat((owners, numbers))
        visible = latest.clamp(max=0 if seen is None else seen.shape[1])[:, None, :, None] == owners
        return Context(causal=True, padding_mask=padding_mask, memory=(memory, Context(visible=visible)))

    def begin(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Context]:
        """`seen` is what `look` gave for each prompt's pictures."""
        return inputs["ids"], self.context(inputs["ids"], inputs.get("seen"), inputs.get("padding_mask"))

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        return super().decode(ids, ctx if ctx.memory else ctx.but(memory=self.context(ids, None).memory))
