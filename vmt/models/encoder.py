"""The text encoder: BERT and DistilBERT, as a masked language model or a classifier."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.card import later
from vmt.base.errors import choose
from vmt.models.text import TextConfig, TextModel
from vmt.nn.context import Context
from vmt.nn.feed_forward import ACTIVATIONS
from vmt.nn.layers import initialize


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(TextConfig):
    family = "encoder"

    num_classes: int = 0
    fills_masks: bool = True
    """Whether it has the head of a masked language model."""
    pool: Literal["average", "token"] = "average"
    pooler: Literal["tanh", "relu"] | None = None
    """The activation of a layer between the pooled token and the classifier, if there is one."""
    sentence_pool: Literal["average", "token", "max"] = later("average")
    dense_widths: tuple[int, ...] = later(())
    dense_activations: tuple[str, ...] = later(())
    """How `encode_text` pools, and the layers that follow. If there are any, the classifier sees their output too."""

    def build(self) -> "Encoder":
        return Encoder(self)


_TINY = EncoderConfig(width=128, depth=2, heads=4, positions="rotary", scale_embeddings=True, dropout=0.1)
PRESETS = {
    "bert_tiny": _TINY.but(vocabulary=8192),
    "bert_small": _TINY.but(width=384, depth=6, heads=6, vocabulary=16_384),
    "bert_base": _TINY.but(width=768, depth=12, heads=12, vocabulary=32_768),
}


class Encoder(TextModel):
    config: EncoderConfig
    abilities = ("classify", "embed", "fill_masks")

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config, classes=config.num_classes)
        width = self.embedding_width = config.width
        self.tokens = config.make_vocabulary(writes=config.fills_masks)
        self.stack = config.make_stack(config.make_positions())
        self.fill = self.pooler = None
        if config.fills_masks:
            self.fill = nn.Sequential(nn.Linear(width, width), ACTIVATIONS[config.activation](), config.make_norm())
        if config.pooler:
            activation = choose("pooler", config.pooler, {"tanh": nn.Tanh(), "relu": nn.ReLU()})
            self.pooler = nn.Sequential(nn.Linear(width, width), activation)
        self.dense = nn.Sequential()
        for outputs, name in zip(config.dense_widths, config.dense_activations, strict=True):
            after = choose("activation", name, {"tanh": nn.Tanh, "none": nn.Identity, **ACTIVATIONS})()
            self.dense.extend([nn.Linear(self.embedding_width, outputs), after])
            self.embedding_width = outputs
        self.head = self.new_head(config.num_classes)
        initialize(self, std=0.02)

    def can(self, ability: str) -> bool:
        return super().can(ability) and (ability != "fill_masks" or self.config.fills_masks)

    def forward(self, ids: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """(batch, classes) if it has labels; else each token's logits if it fills masks, or its state.

        By default, `padding_mask` is wherever `ids` is not padding.
        """
        if self.card.labels:
            return self.head(self.features(ids, padding_mask))
        hidden = self.hidden(ids, padding_mask)
        return hidden if self.fill is None else self.tokens.logits(self.fill(hidden))

    def hidden(self, ids: Tensor, padding_mask: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        padding_mask = ids != self.config.pad_id if padding_mask is None else padding_mask
        return self.stack(self.embed(ids), Context(padding_mask=padding_mask, keep=keep))

    def features(self, ids: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """(batch, width): what the classifier sees."""
        padding_mask = ids != self.config.pad_id if padding_mask is None else padding_mask
        if self.dense:
            return self.dense(self._pooled(ids, padding_mask, self.config.sentence_pool))
        pooled = self._pooled(ids, padding_mask, self.config.pool)
        return pooled if self.pooler is None else self.pooler(pooled)

    def encode_text(self, ids: Tensor) -> Tensor:
        pooled = self._pooled(ids, ids != self.config.pad_id, self.config.sentence_pool)
        return F.normalize(self.dense(pooled).float(), dim=-1)

    def _pooled(self, ids: Tensor, padding_mask: Tensor, pool: str) -> Tensor:
        if pool == "token":
            return self.hidden(ids, padding_mask, keep=padding_mask.int().argmax(1, keepdim=True))[:, 0]
        hidden, counted = self.hidden(ids, padding_mask), padding_mask[..., None]
        if pool == "max":
            return hidden.masked_fill(~counted, -1e9).amax(1)
        return (hidden * counted).sum(1) / counted.sum(1).clamp(min=1)
