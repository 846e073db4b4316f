"""`load`: our own folders, and other libraries' checkpoints."""

from pathlib import Path

from vmt.base.card import Card
from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike
from vmt.hub.folder import CARD, TOKENIZER, WEIGHTS, read_card, read_folder, read_tokenizer
from vmt.hub.formats import layout_of
from vmt.hub.formats.layout import naming
from vmt.hub.formats.timm.names import hub_id_of
from vmt.hub.source import Checkpoint
from vmt.models import PRESETS
from vmt.models.base import Model


def load(source: PathLike) -> Model:
    """The model in a folder or under a hub id: fp32, in eval mode, on the CPU."""
    return read_checkpoint(locate(source))


def locate(source: PathLike) -> Checkpoint:
    if isinstance(source, str) and "/" not in source and not Path(source).expanduser().exists():
        require(source not in PRESETS, f"{source} is a preset, which has no weights; `vmt models` lists some that do")
        source = hub_id_of(source) or source
    return Checkpoint(source)


def read_checkpoint(checkpoint: Checkpoint) -> Model:
    if checkpoint.has(CARD):
        card = read_card(checkpoint.folder)
        checkpoint.path(WEIGHTS)
        checkpoint.has(TOKENIZER)
        model = _read_ours(checkpoint.folder, card)
    else:
        with naming(checkpoint):
            model = layout_of(checkpoint).read(checkpoint)
        if model.card.text and not model.tokenizer and checkpoint.has(TOKENIZER):
            model.tokenizer = read_tokenizer(checkpoint.folder)
    model.source = model.source or checkpoint.source
    return model


def _read_ours(folder: Path, card: Card) -> Model:
    if card.base is None:
        return read_folder(folder, card, {})
    try:
        found = locate((folder / card.base.source).resolve() if card.base.is_folder else card.base.source)
        require(not (found.has(CARD) and read_card(found.folder).base), f"{found} is an adapter too")
        base = read_checkpoint(found)
    except VmtError as error:
        raise VmtError(f"{folder} is an adapter, and its base does not load: {error}") from None
    model = read_folder(folder, card, base.state_dict())
    model.source = base.source
    return model
