"""The text half of an image-text model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.models.base import Config, Model
from vmt.nn.context import Context
from vmt.nn.layers import Layers, initialize
from vmt.ops.prefixes import pack_prefixes


@dataclass(frozen=True, kw_only=True)
class TextTowerConfig(Layers, Config):
    family = "text_tower"

    vocabulary: int = 49408
    length: int = 77
    positions: str = "learned"
    causal: bool = True
    """A causal tower pools at the first end token. The other kind reads its padding too, and pools last."""
    end_id: int = 49407

    def build(self) -> "TextTower":
        return TextTower(self)


class TextTower(Model):
    config: TextTowerConfig

    def __init__(self, config: TextTowerConfig) -> None:
        super().__init__(config)
        self.embedding_width = config.width
        self.packs_texts = config.causal and config.mixer == "attention"  # no other mixer can follow a prefix tree
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.stack = config.make_stack(config.make_positions(causal=config.causal))
        nn.init.normal_(self.tokens.weight, std=0.02 if config.positions == "learned" else 1.0)
        initialize(self)

    def forward(self, ids: Tensor) -> Tensor:
        """(batch, tokens) to (batch, width)."""
        config = self.config
        require(ids.shape[1] <= config.length, f"{ids.shape[1]} tokens are more than the model's {config.length}")
        if not config.causal:
            last = torch.full((1, 1), ids.shape[1] - 1, device=ids.device)
            return self.stack(self.tokens(ids), Context(keep=last))[:, 0]
        ends = (ids == config.end_id).int().argmax(1)
        # Packing reads the ids on the host, which a training step on a GPU must not wait for.
        if not self.packs_texts or (self.training and not ids.is_cpu) or torch.compiler.is_compiling() or not len(ids):
            return self.stack(self.tokens(ids), Context(causal=True, keep=ends[:, None]))[:, 0]
        require((ids == config.end_id).any(1).all(), f"each text must hold the end token, {config.end_id}")
        sequences = [row[: end + 1] for row, end in zip(ids.tolist(), ends.tolist(), strict=True)]
        packed = pack_prefixes(sequences, ids.device)
        ctx = Context(visible=packed.visible, positions=packed.positions, keep=packed.ends)
        return self.stack(self.tokens(packed.ids), ctx).flatten(0, 1)[packed.order]
