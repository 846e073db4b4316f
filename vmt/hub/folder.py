"""The model folder: a card, weights, and a tokenizer if there is one."""

from contextlib import ExitStack
from pathlib import Path

from vmt.base.card import Card
from vmt.base.errors import UnknownName, VmtError, require
from vmt.base.files import read_json
from vmt.base.outputs import Ours, check_replaceable, claimed, has_keys, is_replaceable, replacing, write_json
from vmt.data.text import Tokenizer
from vmt.hub.adapters import with_base
from vmt.hub.weights import Tensors, assemble, has_checksum, read_tensors, unround_tensors, write_tensors
from vmt.models.base import Config, Model

CARD = "card.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
_FOREIGN_SETTINGS = (
    ("config.json", "model_type"),
    ("config.json", "architecture"),
    ("open_clip_config.json", "model_cfg"),
)


def check_folder(folder: Path) -> dict[str, Ours]:
    """Refuse a folder in which saving would overwrite, or stand in for, another library's files.

    Gives the test that recognises each of vmt's own files there.
    """
    check_replaceable(folder / CARD, has_keys("format", "architecture"))
    card = read_card(folder) if (folder / CARD).exists() else None  # another format is left as it is
    theirs = any(
        (folder / name).exists() and is_replaceable(folder / name, has_keys(key)) for name, key in _FOREIGN_SETTINGS
    )
    require(card or not theirs, f"{folder} holds another library's model, which saving would overwrite")
    ours: dict[str, Ours] = {
        CARD: claimed,
        WEIGHTS: lambda path: (card and not theirs) or has_checksum(path),
        TOKENIZER: lambda path: card and card.text,
    }
    check_replaceable(folder / WEIGHTS, ours[WEIGHTS])
    return ours


def write_folder(folder: Path, card: Card, tensors: Tensors, tokenizer: Tokenizer | None) -> None:
    ours = check_folder(folder)
    with ExitStack() as files:  # it closes in reverse, so the card, which marks a model folder, lands last

        def new(name: str) -> Path:
            return files.enter_context(replacing(folder / name, ours[name]))

        write_json(new(CARD), card.to_json())
        write_tensors(tensors, new(WEIGHTS))
        if tokenizer:  # it lands first, so that if it is refused, nothing has changed
            new(TOKENIZER).write_bytes(tokenizer.content)


def read_card(folder: Path) -> Card:
    content = read_json(folder / CARD)
    if isinstance(content, dict) and content.get("format") == 1:
        raise VmtError(f"{folder} has format 1, which this vmt no longer reads; load and save it with vmt 0.3.0")
    return Card.from_json(content, folder / CARD)


def read_folder(folder: Path, card: Card, base: Tensors) -> Model:
    """`base` is the weights of the base that the card names, if any."""
    require((folder / WEIGHTS).is_file(), f"{folder} lacks {WEIGHTS}")
    tensors = unround_tensors(read_tensors(folder / WEIGHTS))
    if card.base:
        changed = f"{folder} is an adapter for other weights than those now at {card.base.source}"
        tensors = with_base(tensors, base, card.base.digest, changed)
    try:
        model = assemble(Config.from_json(card.architecture), tensors, folder)
    except UnknownName as error:
        advice = "If it is an extension's, import that first, or name its file in VMT_PLUGINS"
        raise VmtError(f"{folder} has an {error}. {advice}") from None
    outputs = len(model.card.labels)
    require(len(card.labels) == outputs, f"{folder} has {len(card.labels)} labels for {outputs} outputs")
    model.card, model.tokenizer = card, read_tokenizer(folder) if card.text else None
    return model


def read_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / TOKENIZER
    return Tokenizer(path.read_bytes().replace(b"\r\n", b"\n")) if path.is_file() else None
