"""tokenizer_config.json, which overrides parts of tokenizer.json, and the chat template."""

import json
from typing import Any

from vmt.base.card import Chat
from vmt.data.text import Tokenizer
from vmt.hub.folder import TOKENIZER, read_tokenizer
from vmt.hub.formats.layout import Settings, Unsupported, expect
from vmt.hub.source import Checkpoint

_WORDPIECE = ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert")
_BYTE_LEVEL = ("GPT2", "Bart", "Roberta")
_SPECIAL = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def tokenizer_class(checkpoint: Checkpoint, usual: str) -> str:
    """Such as `Bert`."""
    files = map(checkpoint.json_or_empty, ("tokenizer_config.json", "config.json"))
    named = next(filter(None, (each.get("tokenizer_class") for each in files)), usual)
    return named.removesuffix("Fast").removesuffix("Tokenizer")


def special_tokens(checkpoint: Checkpoint) -> dict[str, str]:
    """By names such as `eos_token`."""
    settings = checkpoint.json_or_empty("special_tokens_map.json") | checkpoint.json_or_empty("tokenizer_config.json")
    given = {f"{kind}_token": settings.get(f"{kind}_token") for kind in _SPECIAL}
    return {name: token["content"] if isinstance(token, dict) else token for name, token in given.items() if token}


def read_text_tokenizer(checkpoint: Checkpoint, usual: str) -> Tokenizer | None:
    """`usual` is the class that goes with the kind of model."""
    kind, settings = tokenizer_class(checkpoint, usual), checkpoint.json_or_empty("tokenizer_config.json")
    expect(settings, auto_map=None)
    if checkpoint.has(TOKENIZER):
        tokenizer = read_tokenizer(checkpoint.folder)
    elif checkpoint.has("vocab.txt"):
        if kind not in _WORDPIECE:
            raise Unsupported(f"tokenizer_class={kind + 'Tokenizer'!r}")
        tokenizer = _from_word_list(checkpoint, settings)
    elif checkpoint.has("vocab.json") and checkpoint.has("merges.txt") and kind in _BYTE_LEVEL:
        tokenizer = _from_merges(checkpoint, settings, wrapped=kind != "GPT2")
    else:
        return None
    if tokenizer and kind in _WORDPIECE:
        names = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
        changes = {
            ours: settings[key]
            for key, ours in (names | {"tokenize_chinese_chars": "handle_chinese_chars"}).items()
            if key in settings
        }
        return _changed(tokenizer, "normalizer", changes)
    if tokenizer and kind in _BYTE_LEVEL and settings.get("add_prefix_space"):
        return _changed(tokenizer, "pre_tokenizer", {"add_prefix_space": True})
    return tokenizer


def _changed(tokenizer: Tokenizer, step: str, changes: Settings) -> Tokenizer:
    """The file stays as it is where it already agrees."""
    definition = json.loads(tokenizer.content) if changes else {}
    if changes.items() <= (definition.get(step) or {}).items():
        return tokenizer
    if not changes.keys() <= (definition.get(step) or {}).keys():
        raise Unsupported(f"{changes} for a tokenizer.json without such a {step}")
    return Tokenizer(json.dumps(definition | {step: definition[step] | changes}))


def _from_word_list(checkpoint: Checkpoint, settings: Settings) -> Tokenizer:
    from tokenizers import BertWordPieceTokenizer

    expect(
        {key: value for key, value in settings.items() if value not in (None, [])},
        do_basic_tokenize=True,
        never_split=None,
    )
    named = {name: token for name, token in special_tokens(checkpoint).items() if name[:3] not in ("bos", "eos")}
    return _with_added(BertWordPieceTokenizer(str(checkpoint.folder / "vocab.txt"), **named), checkpoint, settings)


def _from_merges(checkpoint: Checkpoint, settings: Settings, wrapped: bool) -> Tokenizer:
    from tokenizers import ByteLevelBPETokenizer, processors

    made = ByteLevelBPETokenizer(str(checkpoint.folder / "vocab.json"), str(checkpoint.folder / "merges.txt"))
    tokens = {"bos_token": "<s>", "eos_token": "</s>"} if wrapped else {"eos_token": "<|endoftext|>"}
    tokens |= special_tokens(checkpoint)
    made.add_special_tokens([token for token in tokens.values() if made.token_to_id(token) is not None])
    if wrapped:
        end, start = ((tokens[name], made.token_to_id(tokens[name])) for name in ("eos_token", "bos_token"))
        made.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    return _with_added(made, checkpoint, settings)


def _with_added(made: Any, checkpoint: Checkpoint, settings: Settings) -> Tokenizer:
    from tokenizers import AddedToken

    added = {number: {"content": token} for token, number in checkpoint.json_or_empty("added_tokens.json").items()}
    added |= {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    for number in sorted(added):
        token = AddedToken(**added[number])
        (made.add_special_tokens if token.special else made.add_tokens)([token])
    return Tokenizer(made.to_str())


def read_chat(checkpoint: Checkpoint) -> Chat | None:
    if checkpoint.has("chat_template.jinja"):
        template = checkpoint.path("chat_template.jinja").read_text("utf-8")
    else:
        files = map(checkpoint.json_or_empty, ("chat_template.json", "processor_config.json", "tokenizer_config.json"))
        template = next(filter(None, (each.get("chat_template") for each in files)), "")
    if isinstance(template, list):
        template = next((each["template"] for each in template if each["name"] == "default"), "")
    return Chat(template, special_tokens(checkpoint)) if template else None
