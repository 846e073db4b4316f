"""The encoder-decoder: the original Transformer, T5 and BART."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from vmt.models.base import EntryPoint
from vmt.models.text import TextConfig, Writer
from vmt.nn.context import Context
from vmt.nn.layers import initialize


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderConfig(TextConfig):
    family = "encoder_decoder"

    decoder_depth: int | None = None
    """By default, the encoder's."""
    decoder_kernel: str = "fused"
    start_id: int = 1
    overflows_fp16: bool = False
    """Whether activations pass fp16's range, so that a device without bf16 must use fp32."""

    def build(self) -> "EncoderDecoder":
        return EncoderDecoder(self)


_BASE = EncoderDecoderConfig(
    width=512, depth=6, heads=8, activation="relu", dropout=0.1, vocabulary=37_000, length=256, scale_embeddings=True
)
PRESETS = {
    "transformer_tiny": _BASE.but(width=128, depth=4, heads=4, mlp_ratio=2, vocabulary=10_000),
    "transformer_base": _BASE,
}


class EncoderDecoder(Writer):
    config: EncoderDecoderConfig
    abilities = ("generate", "translate")

    def __init__(self, config: EncoderDecoderConfig) -> None:
        super().__init__(config)
        self.overflows_fp16 = config.overflows_fp16
        self.tokens = config.make_vocabulary()
        self.encoder = config.make_stack(config.make_positions())
        second = replace(config, depth=config.decoder_depth or config.depth, kernel=config.decoder_kernel)
        self.decoder = second.make_stack(second.make_positions(causal=True), memory_width=config.width)
        initialize(self)

    def forward(self, source: Tensor, target: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """(batch, target tokens, vocabulary): logits of each next token. `target` begins with the start id."""
        return self.tokens.logits(self.decode(target, self.encode(source, padding_mask)))

    def entry_points(self) -> dict[str, EntryPoint]:
        return {"model": EntryPoint("forward", ("ids", "target"), ("logits",))}

    def encode(self, source: Tensor, padding_mask: Tensor | None = None) -> Context:
        """The decoder's context. By default, `padding_mask` is wherever `source` is not padding."""
        padding_mask = source != self.config.pad_id if padding_mask is None else padding_mask
        about = Context(padding_mask=padding_mask)
        return Context(causal=True, memory=(self.encoder(self.embed(source), about), about))

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        return self.decoder(self.embed(ids), ctx)

    def begin(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Context]:
        ids, about = inputs["ids"], Context(padding_mask=inputs.get("padding_mask"))
        memory = self.encoder(self.embed(ids), about), about
        return ids.new_full((len(ids), 1), self.config.start_id), Context(causal=True, memory=memory)
