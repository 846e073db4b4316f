"""The model folder: a card, weights, and a tokenizer if there is one."""

import os
from contextlib import ExitStack
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file

from vmt.base.card import Card
from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike, read_json, replacing, write_json
from vmt.data.text import Tokenizer
from vmt.hub.weights import assemble, read_tensors
from vmt.models.base import Config, Model
from vmt.passes.linear import is_packed

CARD = "card.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"


def save(model: Model, folder: PathLike) -> None:
    """Write a model folder. Its files replace those of an earlier one only once all are whole."""
    folder = Path(folder).expanduser()
    require(not is_packed(model), "an optimized model is tied to this machine; save the model that it came from")
    foreign = (folder / WEIGHTS).exists() and (folder / "config.json").exists() and not (folder / CARD).exists()
    require(not foreign, f"{folder} holds another library's model, which saving would overwrite")
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with ExitStack() as files:  # it closes in reverse, so the card, which marks a model folder, lands last
        card = files.enter_context(replacing(folder / CARD))
        write_json(card, model.card.to_json())
        if model.tokenizer:
            files.enter_context(replacing(folder / TOKENIZER)).write_text(model.tokenizer.definition, "utf-8")
        weights = files.enter_context(replacing(folder / WEIGHTS))
        try:
            save_file(tensors, weights)
        except SafetensorError as error:
            raise VmtError(f"cannot write {folder / WEIGHTS}: {error}") from None
        os.chmod(weights, card.stat().st_mode)  # safetensors makes its files private


def read_folder(folder: Path) -> Model:
    card = Card.from_json(read_json(folder / CARD), folder / CARD)
    require((folder / WEIGHTS).is_file(), f"{folder} lacks {WEIGHTS}")
    model = assemble(Config.from_json(card.architecture), read_tensors(folder / WEIGHTS), folder)
    outputs = len(model.card.labels)
    require(len(card.labels) == outputs, f"{folder} has {len(card.labels)} labels for {outputs} outputs")
    model.card, model.tokenizer = card, read_tokenizer(folder) if card.text else None
    return model


def read_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / TOKENIZER
    return Tokenizer(path.read_text("utf-8")) if path.is_file() else None
