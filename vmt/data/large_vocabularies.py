"""Encoding a few texts without parsing all of a large BPE vocabulary, which takes seconds and half a gigabyte.

A merge can apply only if its result is a piece of the text. So a tokenizer with only those tokens gives the same ids.
"""

import io
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from vmt.base.files import cached_bytes

_LOCAL_STEPS = (None, "Replace", "Split")  # those that put no characters of their own into a word


class VocabularyIndex:
    """It is built once for each tokenizer.json, and then read from the cache."""

    def __init__(self, content: bytes) -> None:
        stored = cached_bytes("vocabularies", [len(content), zlib.crc32(content)], lambda: _indexed(content))
        self._arrays = dict(np.load(io.BytesIO(stored))) if stored else {}

    def __bool__(self) -> bool:
        """Whether the tokenizer is of a kind that can be cut down."""
        return bool(self._arrays)

    def definition_for(self, texts: Sequence[str]) -> str:
        """A tokenizer.json that encodes these texts as the whole one does."""
        from tokenizers import Tokenizer

        arrays = self._arrays
        definition, spelled, starts = json.loads(arrays["rest"].tobytes()), arrays["spelled"].data, arrays["starts"]
        if normalizer := Tokenizer.from_str(json.dumps(definition)).normalizer:
            texts = list(map(normalizer.normalize_str, texts))
        longest = int(arrays["longest"])
        ends = {text[start : start + longest] for text in texts for start in range(len(text))}
        pieces = {zlib.crc32(end[:length].encode()) for end in ends for length in range(1, len(end) + 1)}
        kept = arrays["always"] | np.isin(arrays["hashes"], np.fromiter(pieces, np.uint32))
        tokens = {at: str(spelled[starts[at] : starts[at + 1]], "utf-8") for at in np.flatnonzero(kept).tolist()}
        merges = arrays["merges"][kept[arrays["merges"]].all(1)].tolist()
        definition["model"]["vocab"] = {token: at for at, token in tokens.items()}
        definition["model"]["merges"] = [(tokens[left], tokens[right]) for left, right, _ in merges]
        return json.dumps(definition)


def _indexed(content: bytes) -> bytes:
    try:
        definition: dict[str, Any] = json.loads(content)
    except ValueError:  # parsing it whole will say so
        return b""
    model, steps = definition["model"], (definition.get(name) or {} for name in ("normalizer", "pre_tokenizer"))
    marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model.get("type") != "BPE" or marks_words or any(step.get("type") not in _LOCAL_STEPS for step in steps):
        return b""
    ids, pairs = model["vocab"], (each.split(" ") if isinstance(each, str) else each for each in model["merges"])
    tokens = sorted(ids, key=ids.get)
    needed = {model.get("unk_token"), *(each["content"] for each in definition["added_tokens"])}
    if ids[tokens[-1]] != len(tokens) - 1 or needed - {None} - ids.keys():
        return b""
    spelled = [token.encode() for token in tokens]
    np.savez(
        file := io.BytesIO(),
        merges=np.fromiter(((ids[left], ids[right], ids[left + right]) for left, right in pairs), (np.int32, 3)),
        hashes=np.fromiter(map(zlib.crc32, spelled), np.uint32),
        always=np.array([token in needed or "<0x" in token for token in tokens]),
        spelled=np.frombuffer(b"".join(spelled), np.uint8),
        starts=np.cumsum([0, *map(len, spelled)], dtype=np.int32),
        longest=max(map(len, tokens)),
        rest=np.frombuffer(json.dumps(definition | {"model": model | {"vocab": {}, "merges": []}}).encode(), np.uint8),
    )
    return file.getvalue()
