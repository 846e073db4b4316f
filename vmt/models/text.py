"""What the families that read and write text share."""

from dataclasses import dataclass

from torch import Tensor

from vmt.base.errors import VmtError, require
from vmt.models.base import Config, Model
from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.vocabulary import Readout, Vocabulary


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
        readout = Readout(self.vocabulary, self.width, self.tied_output, self.output_bias, self.output_scale)
        root = self.width**0.5
        std, scale = (1 / root, root) if self.scale_embeddings else (0.02, 1.0)
        return Vocabulary(self.vocabulary, self.width, std, scale, readout if writes else None)


class TextModel(Model):
    config: TextConfig
    tokens: Vocabulary

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*super().inputs, "text")))

    def embed(self, ids: Tensor) -> Tensor:
        most = self.config.length
        require(ids.shape[1] <= most, f"{ids.shape[1]} tokens are more than the model's {most}")
        return self.tokens(ids)


class Writer(TextModel):
    """A model that can generate. The search itself is written once, in `vmt.infer.generation`."""

    def begin(self, ids: Tensor, real: Tensor, copies: int) -> tuple[Tensor, Context]:
        """From left-padded inputs: the tokens that the decoder starts from, and its context.

        Each input is repeated `copies` times.
        """
        raise NotImplementedError

    def with_pictures(self, ids: Tensor, ctx: Context, seen: Tensor) -> Context:
        """What `begin` gave, once each row has seen (pictures, latents, width)."""
        raise VmtError(f"a {self.config.family} model does not take pictures")

    def decode(self, ids: Tensor, ctx: Context) -> Tensor:
        """(batch, tokens) to (batch, tokens, width)."""
        raise NotImplementedError

    def room(self, prompt_length: int) -> int:
        """The most tokens that can be written for a prompt."""
        raise NotImplementedError
