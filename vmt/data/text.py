"""Text to token ids."""

import html
import json
import re
import string
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vmt.base.errors import VmtError
from vmt.base.threads import chunks
from vmt.data.large_vocabularies import VocabularyIndex

if TYPE_CHECKING:
    import tokenizers

END_ID = 2
_LARGE_FILE, _FEW_CHARACTERS = 16_000_000, 50_000
_BREAK = "\ud800"  # no valid text has it
_PAD, _START, _END, _MASK = "<pad>", "<start>", "<end>", "<mask>"
_WORD_START = re.compile(r"(?<=\S)\s\S")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _mend(text: str) -> str:
    if not (text.isascii() and text.isprintable() and "&" not in text):  # else there is nothing to mend
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return " ".join(text.split())


def _bare(text: str) -> str:
    return " ".join(text.lower().translate(_NO_PUNCTUATION).split())


CLEANERS: dict[str, Callable[[str], str]] = {
    "none": str,
    "lower": str.lower,
    "mend": _mend,
    "repair": lambda text: _mend(text).lower(),
    "bare": _bare,
    "canonical": lambda text: _bare(_mend(text).replace("_", " ")),
}


def _parse(content: bytes) -> "tokenizers.Tokenizer":
    import tokenizers

    try:
        parsed = tokenizers.Tokenizer.from_buffer(content)
    except Exception as error:  # it raises nothing narrower
        raise VmtError(f"the model's tokenizer.json is damaged: {error}") from None
    parsed.no_padding()
    parsed.no_truncation()
    parsed.encode_special_tokens = True  # users' text stays text, even if it spells a special token
    return parsed


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


class Tokenizer:
    """The content of a `tokenizer.json`, parsed when it is first used."""

    def __init__(self, content: str | bytes) -> None:
        self.content = content.encode() if isinstance(content, str) else content
        self._reading = threading.Lock()

    @cached_property
    def parsed(self) -> "tokenizers.Tokenizer":
        return _parse(self.content)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Tokenizer, (self.content,)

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

    def added_id(self, token: str) -> int:
        """The id of a special token, which the file states before its vocabulary."""
        spelled = re.escape(json.dumps(token, ensure_ascii=False).encode())
        found = re.search(rb'"id":\s*(\d+),\s*"content":\s*' + spelled, self.content)
        return int(found[1]) if found else self.parsed.token_to_id(token) or 0

    def encode(self, texts: Sequence[str], wrapped: bool = True) -> list[list[int]]:
        """`wrapped` adds the start and end tokens that the model expects."""
        valid = list(map(_valid, texts))
        few = len(self.content) > _LARGE_FILE and sum(map(len, valid)) < _FEW_CHARACTERS and "parsed" not in vars(self)
        parsed = _parse(self._index.definition_for(valid).encode()) if few and self._index else self.parsed
        with self._reading:
            return [each.ids for each in parsed.encode_batch_fast(valid, add_special_tokens=wrapped)]

    @cached_property
    def _index(self) -> VocabularyIndex:
        return VocabularyIndex(self.content)

    def disarmed(self, text: str) -> str:
        """A user's text for `encode_marked`, with a break inside each control token that it spells."""
        return self._before_control.sub(lambda found: found[0] + _BREAK, _valid(text))

    @cached_property
    def _before_control(self) -> re.Pattern[str]:
        """Matches the first character of a special token, or of an added one such as <tool_call>."""
        added = self.parsed.get_added_tokens_decoder().values()
        controls = [each.content for each in added if each.special or re.fullmatch(r"<.+>|\[.+]", each.content)]
        return re.compile(f"(?={'|'.join(map(re.escape, controls)) or '(?!)'}).", re.S)

    def encode_marked(self, text: str) -> list[int]:
        """The ids of what a template made, in which control tokens count."""
        with self._reading:
            self.parsed.encode_special_tokens = False
            try:
                pieces = self.parsed.encode_batch_fast(text.split(_BREAK), add_special_tokens=False)
            finally:
                self.parsed.encode_special_tokens = True
        return [token for piece in pieces for token in piece.ids]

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
