"""A model's own preprocessing, as its card states it."""

from collections.abc import Iterable

import torch
from torch import Tensor

from vmt.base.card import Card, ImageInput, TextInput
from vmt.base.console import log
from vmt.base.errors import VmtError, choose
from vmt.base.threads import chunks
from vmt.data.inputs.images import Images
from vmt.data.inputs.kind import INPUTS, InputKind
from vmt.data.io.images import Pictures
from vmt.data.text import CLEANERS, Sequences, Tokenizer

_NO_TOKENIZER = "this model has no tokenizer.json; copy that file into its folder from the model that it was tuned from"
_NO_PREPROCESSING = (
    "this checkpoint has no preprocessor_config.json, so how it prepares pictures is unknown; "
    "copy that file into its folder from the model that it was tuned from"
)


class Processor:
    def __init__(self, card: Card, tokenizer: Tokenizer | None = None, sees: bool = False) -> None:
        self.card, self.tokenizer, self._sees = card, tokenizer, sees

    @property
    def text(self) -> TextInput:
        if self.card.text is None:
            raise VmtError("this model does not take text")
        return self.card.text

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise VmtError(_NO_TOKENIZER)
        return self.tokenizer

    def texts(self, texts: str | Iterable[str]) -> Tensor:
        """Text to ids, (batch, tokens), padded on the right. Overlong text is cut, and that is logged."""
        sequences = self.encode([texts] if isinstance(texts, str) else texts)
        return self.pad(sequences, torch.arange(len(sequences)))

    def encode(self, texts: Iterable[str]) -> Sequences:
        """Text that is too long is cut before its end token, and the cut is logged."""
        tokenizer, length = self.require_tokenizer(), self.text.length
        cut, first_cut = 0, ""

        def encoded() -> Iterable[list[int]]:
            nonlocal cut, first_cut
            for chunk in chunks(texts, 4096):
                for text, ids in zip(chunk, tokenizer.encode(list(map(CLEANERS[self.text.clean], chunk))), strict=True):
                    if len(ids) > length:
                        cut, first_cut, ids = cut + 1, first_cut or text, [*ids[: length - 1], ids[-1]]
                    yield ids

        sequences = Sequences(encoded())
        if cut:
            which = f"{cut:,} texts were" if cut > 1 else "a text was"
            log.warning(f"{which} cut to the model's {length} tokens: {first_cut[:60]!r}…")
        return sequences

    def pad(self, sequences: Sequences, indices: Tensor) -> Tensor:
        spec = self.text
        return sequences.padded(indices, spec.pad_id, spec.length if spec.padding == "full" else None)

    @property
    def image(self) -> ImageInput:
        if self.card.image is None:
            raise VmtError(_NO_PREPROCESSING if self._sees else "this model does not take pictures")
        return self.card.image

    @property
    def pictures(self) -> Images:
        return Images(self.image)

    @property
    def reader(self) -> InputKind:
        """The kind of input that the model takes from files."""
        for name, settings in self.card.other_inputs.items():
            return choose("kind of input", name, INPUTS)(**settings)
        return self.pictures

    def images(self, pictures: Pictures) -> Tensor:
        """Pictures to (batch, 3, height, width), pixel for pixel as the model's authors did it.

        Pictures that keep their own shapes are padded with zeros below and to the right.
        """
        kind = self.pictures
        return kind.normalize(kind.stack([kind.read(picture) for picture in kind.each(pictures)]))

    def normalize(self, stacked: Tensor) -> Tensor:
        """A batch that the reader has stacked, as the model's input."""
        return self.reader.normalize(stacked)
