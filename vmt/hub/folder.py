"""The model folder: a card, weights, and a tokenizer if there is one."""

from contextlib import ExitStack
from pathlib import Path

from vmt.base.card import Card
from vmt.base.errors import UnknownName, VmtError, require
from vmt.base.files import read_json, replacing, write_json
from vmt.data.text import Tokenizer
from vmt.hub.adapters import with_base
from vmt.hub.weights import Tensors, assemble, read_tensors, unround_tensors, write_tensors
from vmt.models.base import Config, Model

CARD = "card.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"


def write_folder(folder: Path, card: Card, tensors: Tensors, tokenizer: Tokenizer | None) -> None:
    foreign = (folder / WEIGHTS).exists() and (folder / "config.json").exists() and not (folder / CARD).exists()
    require(not foreign, f"{folder} holds another library's model, which saving would overwrite")
    with ExitStack() as files:  # it closes in reverse, so the card, which marks a model folder, lands last
        write_json(files.enter_context(replacing(folder / CARD)), card.to_json())
        if tokenizer:
            files.enter_context(replacing(folder / TOKENIZER)).write_text(tokenizer.definition, "utf-8")
        write_tensors(tensors, files.enter_context(replacing(folder / WEIGHTS)))


def read_card(folder: Path) -> Card:
    return Card.from_json(read_json(folder / CARD), folder / CARD)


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
    return Tokenizer(path.read_text("utf-8")) if path.is_file() else None
