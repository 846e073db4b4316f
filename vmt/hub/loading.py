"""`load`: our own folders, and other libraries' checkpoints."""

from pathlib import Path

from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike
from vmt.hub.folder import CARD, TOKENIZER, read_card, read_folder, read_tokenizer
from vmt.hub.formats import LAYOUTS, layout_of
from vmt.hub.formats.layout import naming
from vmt.hub.source import Checkpoint
from vmt.models import PRESETS
from vmt.models.base import Model


def load(source: PathLike) -> Model:
    """The model in a folder or under a hub id: fp32, in eval mode, on the CPU."""
    return read_checkpoint(locate(source))


def locate(source: PathLike) -> Checkpoint:
    try:
        return Checkpoint(source, [CARD, TOKENIZER, *(name for layout in LAYOUTS for name in layout.files)])
    except VmtError:
        require(source not in PRESETS, f"{source} is a preset, which has no weights; `vmt models` lists some that do")
        raise


def read_checkpoint(checkpoint: Checkpoint) -> Model:
    if checkpoint.has(CARD):
        model = _read_ours(checkpoint.folder)
    else:
        with naming(checkpoint):
            model = layout_of(checkpoint).read(checkpoint)
        model.tokenizer = (model.tokenizer or read_tokenizer(checkpoint.folder)) if model.card.text else None
    model.source = model.source or checkpoint.source
    return model


def _read_ours(folder: Path) -> Model:
    card = read_card(folder)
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
