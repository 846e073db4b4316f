"""Text to token ids."""

import html
import re
import string
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vmt.base.errors import VmtError
from vmt.base.threads import chunks

if TYPE_CHECKING:
    import tokenizers

END_ID = 2
_PAD, _START, _END, _MASK = "<pad>", "<start>", "<end>", "<mask>"
_WORD_START = re.compile(r"(?<=\S)\s\S")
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

    @property
    def size(self) -> int:
        return self.parsed.get_vocab_size()

    @property
    def mask_id(self) -> int:
        found = self.parsed.token_to_id(_MASK) or self.parsed.token_to_id("[MASK]")
        if found is None:
            raise VmtError("the model's tokenizer has no mask token")
        return found

    def encode(self, texts: Sequence[str], wrapped: bool = True) -> list[list[int]]:
        """`wrapped` adds the start and end tokens that the model expects."""
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [each.ids for each in self.parsed.encode_batch_fast(valid, add_special_tokens=wrapped)]

    def encode_all(self, texts: Iterable[str], wrapped: bool = True) -> Iterator[list[int]]:
        for chunk in chunks(texts, 4096):
            yield from self.encode(chunk, wrapped)

    def decode(self, ids: Sequence[int]) -> str:
        return self.parsed.decode(ids, skip_special_tokens=True)


def train_tokenizer(texts: Iterable[str], size: int, wrap: str = "both") -> Tokenizer:
    """Byte-level BPE, so that any text can be encoded. Ids 0 to 3 are padding, start, end and mask.

    `wrap` says which tokens a text gets: "both" start and end, only the "end", or "none" for running text.
    """
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

    made = tokenizers.Tokenizer(models.BPE())
    made.normalizer = normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=wrap != "none")
    made.decoder = decoders.ByteLevel()
    template = {"both": f"{_START} $A {_END}", "end": f"$A {_END}", "none": "$A"}[wrap]
    made.post_processor = processors.TemplateProcessing(template, special_tokens=[(_START, 1), (_END, END_ID)])
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[_PAD, _START, _END, _MASK],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator(texts, trainer)
    return Tokenizer(made.to_str())


def too_long(tokens: int, most: int) -> str:
    """Why a text is refused."""
    return f"the text has {tokens:,} tokens, and the model takes {most:,}; split it"


def paragraphs(text: str) -> Iterator[str]:
    """A long text in pieces, cut where no token would span the cut."""
    start = 0
    while found := _WORD_START.search(text, start + 2000):
        yield text[start : found.start()]
        start = found.start()
    yield text[start:]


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

    def __getitem__(self, index: int) -> list[int]:
        return self._ids[self._ends[index] : self._ends[index + 1]].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return (self[index] for index in range(len(self)))

    def padded(self, indices: Tensor, pad_id: int, length: int | None = None) -> Tensor:
        """(*indices.shape, length), by default as long as the longest."""
        lengths = self.lengths[indices][..., None]
        columns = torch.arange(length or (int(lengths.max()) if lengths.numel() else 0))
        at = (self._ends[indices][..., None] + columns).clamp(max=len(self._ids) - 1)
        return self._ids[at].long().masked_fill(columns >= lengths, pad_id)
