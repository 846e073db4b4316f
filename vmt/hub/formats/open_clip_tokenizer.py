"""The tokenizer of one of open_clip's models, which its folder need not hold."""

import gzip
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vmt.base.console import log
from vmt.base.errors import VmtError, choose
from vmt.data.text import Tokenizer
from vmt.hub.folder import TOKENIZER, read_tokenizer
from vmt.hub.formats.layout import Settings, Table, expect
from vmt.hub.formats.transformers.files.tokenizer import special_tokens
from vmt.hub.source import Checkpoint

_CLEANERS = {"lower": "repair", "whitespace": "mend", "canonicalize": "canonical"}
_OPTIONS = Table({"clean": "clean", "strip_sep_token": "strip"}, {"clean": None, "strip_sep_token": False}, harmless=())
_MERGES, _END_ID = 48_894, 49_407
_START, _END = "<|startoftext|>", "<|endoftext|>"


def other_repository(name: str) -> Checkpoint:
    """open_clip's configs name some by what they were called before repositories had owners."""
    owner = {"bert": "google-bert/", "roberta": "FacebookAI/", "xlm": "FacebookAI/"}.get(name.partition("-")[0], "")
    return Checkpoint(name if "/" in name else owner + name)


def read_clip_tokenizer(checkpoint: Checkpoint, text: Settings) -> tuple[Tokenizer | None, int, int, Any]:
    """The tokenizer, the ids of padding and of a text's end, and how text is cleaned."""
    expect({key: value or None for key, value in text.items()}, tokenizer_type=None, tokenizer_mode=None)
    options, name = _OPTIONS.read(text.get("tokenizer_kwargs") or {}), text.get("hf_tokenizer_name")
    clean = choose("clean", options["clean"] or ("whitespace" if name else "lower"), _CLEANERS)
    if not name:
        own = read_tokenizer(checkpoint.folder) if checkpoint.has(TOKENIZER) and clean != "mend" else None
        return own or Tokenizer(_clips_own()), 0, min(text.get("vocab_size", _END_ID + 1) - 1, _END_ID), clean
    try:
        home = checkpoint if checkpoint.has(TOKENIZER) else other_repository(name)
        home.path(TOKENIZER)
    except VmtError as error:
        log.warning(f"{checkpoint} can embed pictures but not text, as its tokenizer is missing: {error}")
        return None, 0, text.get("eos_id") or 1, clean
    tokenizer, tokens = read_tokenizer(home.folder), special_tokens(home)
    assert tokenizer
    pad_id, end_id = tokenizer.added_id(tokens.get("pad_token", "[PAD]")), tokenizer.encode(["a"])[0][-1]
    if options["strip"]:
        definition = json.loads(tokenizer.content)
        definition["post_processor"]["special_tokens"][tokens.get("sep_token", "[SEP]")]["ids"] = [pad_id]
        tokenizer = Tokenizer(json.dumps(definition))
    return tokenizer, pad_id, end_id, clean


def _clips_own() -> str:
    """CLIP's byte-level BPE, from the list of merges that open_clip ships."""
    import tokenizers
    from tokenizers import decoders, pre_tokenizers, processors

    package = find_spec("open_clip")
    assert package and package.origin
    lines = gzip.decompress(Path(package.origin).with_name("bpe_simple_vocab_16e6.txt.gz").read_bytes()).decode()
    merges = [(left, right) for left, right in map(str.split, lines.split("\n")[1 : _MERGES + 1])]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{each}</w>" for each in letters), *map("".join, merges), _START, _END]
    ids = {token: number for number, token in enumerate(tokens)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, end_of_word_suffix="</w>"))
    words = tokenizers.Regex(r"(?i)'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(words, "removed", invert=True), as_bytes])
    ends = [(each, ids[each]) for each in (_START, _END)]
    made.post_processor = processors.TemplateProcessing(f"{_START} $A {_END}", special_tokens=ends)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens([_START, _END])
    return made.to_str()
