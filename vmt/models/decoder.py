"""The causal language model: GPT."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from vmt.base.errors import require
from vmt.models.base import EntryPoint
from vmt.models.text import TextConfig, Writer
from vmt.nn.context import Context
from vmt.nn.layers import initialize


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(TextConfig):
    family = "decoder"

    def build(self) -> "Decoder":
        return Decoder(self)


_TINY = DecoderConfig(width=128, depth=4, heads=4, length=128, positions="rotary", scale_embeddings=True)
PRESETS = {
    "gpt_tiny": _TINY.but(vocabulary=1024),
    "gpt_small": _TINY.but(width=384, depth=6, heads=6, length=512, vocabulary=8192),
    "gpt_base": _TINY.but(width=768, depth=12, heads=12, length=1024, vocabulary=32_768),
}


class Decoder(Writer):
    config: DecoderConfig
    abilities: ClassVar[tuple[str, ...]] = ("generate", "continue_text")

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__(config)
        require(config.kernel != "linformer", "the linformer kernel cannot be causal, so a decoder cannot use it")
        self.tokens = config.make_vocabulary()
        self.stack = config.make_stack(config.make_positions(causal=True))
        initialize(self, std=0.02)

    def forward(self, ids: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """(batch, tokens, vocabulary): logits of each next token. Padding on the right needs no `padding_mask`."""
        return self.tokens.logits(self.decode(ids, Context(causal=True, padding_mask=padding_mask)))

    def entry_points(self) -> dict[str, EntryPoint]:
        return {"model": EntryPoint("forward", ("ids",), ("logits",))}

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        return self.stack(self.embed(ids), ctx)
