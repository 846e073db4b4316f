"""What the families that read and write text share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.errors import require
from vmt.models.base import Config, Model
from vmt.nn.cache import Cache
from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.vocabulary import LMHead, Vocabulary


@dataclass(frozen=True, kw_only=True)
class TextConfig(Layers, Config):
    vocabulary: int = 32_000
    length: int = 512
    pad_id: int = 0
    scale_embeddings: bool = False
    """Multiply them by the root of the width, so that they can be small enough to serve as output too."""
    tied_output: bool = True
    output_bias: bool = False
    output_scale: float = 1.0

    def make_vocabulary(self, writes: bool = True) -> Vocabulary:
        lm_head = LMHead(self.vocabulary, self.width, self.tied_output, self.output_bias, self.output_scale)
        root = self.width**0.5
        std, scale = (1 / root, root) if self.scale_embeddings else (0.02, 1.0)
        return Vocabulary(self.vocabulary, self.width, std, scale, lm_head if writes else None)


def example_ids(model: Model, vocabulary: int, batch: int, length: int) -> Tensor:
    """Random tokens. The second half of the first row is padding."""
    ids = torch.randint(min(4, vocabulary - 2), vocabulary - 1, (batch, length))
    ids[0, length // 2 :] = model.card.text.pad_id if model.card.text else 0
    return ids


class TextModel(Model):
    config: TextConfig
    tokens: Vocabulary

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*super().inputs, "text")))

    def example_inputs(self, batch: int) -> dict[str, Tensor]:
        ids = example_ids(self, self.config.vocabulary, batch, min(self.config.length, 5 + 2 * batch))
        return {"ids": ids, "target": ids[:, 2:].flip(0)}

    def embed(self, ids: Tensor) -> Tensor:
        most = self.config.length
        require(ids.shape[1] <= most, f"{ids.shape[1]} tokens are more than the model's {most}")
        return self.tokens(ids)


@dataclass
class DecodingState:
    """What `prefill` gives and `step` advances."""

    start: Tensor
    """(rows, tokens): the ids that the decoder started from."""
    hidden: Tensor
    """(rows, width): what the LM head predicts the next token from."""
    ctx: Context
    """Its padding mask, if any, spans the cache's whole capacity."""
    cache: Cache

    def select(self, rows: Tensor) -> None:
        """Let row `i` continue from row `rows[i]`: another beam of its prompt or, if the batch shrinks, any row."""
        if len(rows) < len(self.start):
            self.start, self.ctx = self.start[rows], self.ctx.select(rows)
        self.hidden = self.hidden[rows]
        self.cache.select(rows)


class Writer(TextModel):
    """A model that can generate. The search itself is written once, in `vmt.infer.generation`."""

    abilities: ClassVar[tuple[str, ...]] = ("generate",)

    def begin(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Context]:
        """The tokens that the decoder starts from, and its context. By default, it continues the prompt."""
        return inputs["ids"], Context(causal=True, padding_mask=inputs.get("padding_mask"))

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        """(batch, tokens) to (batch, tokens, width)."""
        raise NotImplementedError

    def room(self, prompt_length: int) -> int:
        """The most tokens that can be written for a prompt."""
        return self.config.length - prompt_length * self.can("continue_text")

    def prefill(self, inputs: Mapping[str, Tensor], steps: int, copies: int = 1, static: bool = False) -> DecodingState:
        """Read the prompts, each as `copies` rows, and leave room for `steps` more tokens. See `Cache` for `static`.

        `inputs` holds `ids`, their `padding_mask` if some are padded on the left, and whatever else `begin` reads.
        """
        ids, ctx = self.begin(inputs)
        if copies > 1:
            rows = torch.arange(len(ids), device=ids.device).repeat_interleave(copies)
            ids, ctx = ids[rows], ctx.select(rows)
        count, cache = ids.shape[1], Cache(ids.shape[1] + steps, ids.device, static)
        hidden = self.decode(ids, ctx.but(cache=cache, keep=ids.new_full((1, 1), count - 1) if count > 1 else None))
        require(
            cache.remembers, f"the mixer {self.config.mixer!r} keeps no state in `ctx.cache`, so it cannot generate"
        )
        cache.advance(count)
        if (mask := ctx.padding_mask) is not None or static:
            ctx = ctx.but(padding_mask=F.pad(torch.ones_like(ids).bool() if mask is None else mask, (0, steps)))
        if ctx.memory and (visible := ctx.memory[1].visible) is not None:  # new tokens see what the last one saw
            ctx = ctx.but(memory=(ctx.memory[0], ctx.memory[1].but(visible=visible[:, :, -1:])))
        return DecodingState(ids, hidden[:, -1], ctx.but(cache=cache, inserted=None), cache)

    def step(self, state: DecodingState, tokens: Tensor) -> None:
        """Read one more token, (rows), in each row."""
        ctx, cache = state.ctx, state.cache
        if ctx.padding_mask is not None:
            ctx = ctx.but(padding_mask=ctx.padding_mask.index_fill_(1, cache.position, True)[:, : cache.keys(1)])
        state.hidden = self.decode(tokens[:, None], ctx)[:, -1]
        cache.advance(1)
