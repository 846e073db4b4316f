"""Text to token ids."""

import html
import string
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import VmtError

if TYPE_CHECKING:
    import tokenizers

PAD, START, END = "<pad>", "<start>", "<end>"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _repair(text: str) -> str:
    if not (text.isascii() and text.isprintable() and "&" not in text):  # else there is nothing to repair
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return " ".join(text.split()).lower()


CLEANERS: dict[str, Callable[[str], str]] = {
    "none": str,
    "repair": _repair,
    "bare": lambda text: " ".join(text.lower().translate(_NO_PUNCTUATION).split()),
}


class Tokenizer:
    """The content of a `tokenizer.json`, parsed when it is first used."""

    def __init__(self, definition: str) -> None:
        self.definition = definition

    @cached_property
    def parsed(self) -> "tokenizers.Tokenizer":
        import tokenizers

        try:
            parsed = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # it raises nothing narrower
            raise VmtError(f"the model's tokenizer.json is damaged: {error}") from None
        parsed.no_padding()
        parsed.no_truncation()
        parsed.encode_special_tokens = True  # users' text stays text, even if it spells a special token
        return parsed

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Tokenizer, (self.definition,)

    def __deepcopy__(self, memo: object) -> "Tokenizer":
        return self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [each.ids for each in self.parsed.encode_batch_fast(valid)]


def train_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """Byte-level BPE, so that any text can be encoded. Ids 0, 1 and 2 are padding, start and end."""
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

    made = tokenizers.Tokenizer(models.BPE())
    made.normalizer = normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    made.decoder = decoders.ByteLevel()
    made.post_processor = processors.TemplateProcessing(
        f"{START} $A {END}", special_tokens=[(START, 1), (END, 2)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[PAD, START, END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator(texts, trainer)
    return Tokenizer(made.to_str())


class Sequences:
    """Many lists of token ids, in two tensors that worker processes can share."""

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        ids, ends = array("i"), array("q", [0])
        for sequence in sequences:
            ids.extend(sequence)
            ends.append(len(ids))
        self._ids, self._ends = torch.from_numpy(np.asarray(ids)), torch.from_numpy(np.asarray(ends))
        self.lengths = self._ends.diff()

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, indices: Tensor, pad_id: int, length: int | None = None) -> Tensor:
        """(*indices.shape, length), by default as long as the longest."""
        lengths = self.lengths[indices][..., None]
        columns = torch.arange(length or int(lengths.max()))
        at = (self._ends[indices][..., None] + columns).clamp(max=len(self._ids) - 1)
        return self._ids[at].long().masked_fill(columns >= lengths, pad_id)


def encode_all(texts: Iterable[str], tokenizer: Tokenizer, clean: str, length: int) -> Sequences:
    """Text that is too long is cut before its end token, and the cut is logged."""
    cut, first_cut = 0, ""

    def encoded() -> Iterable[list[int]]:
        nonlocal cut, first_cut
        rest = iter(texts)
        while chunk := list(islice(rest, 4096)):
            for text, ids in zip(chunk, tokenizer.encode(list(map(CLEANERS[clean], chunk))), strict=True):
                if len(ids) > length:
                    cut, first_cut, ids = cut + 1, first_cut or text, [*ids[: length - 1], ids[-1]]
                yield ids

    sequences = Sequences(encoded())
    if cut:
        which = f"{cut:,} texts were" if cut > 1 else "a text was"
        log.warning(f"{which} cut to the model's {length} tokens: {first_cut[:60]!r}…")
    return sequences
