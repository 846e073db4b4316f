"""`save`: whole models, int8 models and adapters."""

import os
from dataclasses import replace
from pathlib import Path

from vmt.base.card import Base
from vmt.base.errors import require
from vmt.base.files import PathLike
from vmt.hub.adapters import without_base
from vmt.hub.folder import write_folder
from vmt.hub.loading import load
from vmt.models.base import Model
from vmt.passes.linear import is_packed
from vmt.passes.lora import adapter_rank


def save(model: Model, folder: PathLike) -> None:
    """Write a model folder. Its files replace those of an earlier one only once all are whole."""
    folder = Path(folder).expanduser()
    if model.rounded:
        write_folder(folder, model.card, model.rounded, model.tokenizer)
        return
    require(not is_packed(model), "of optimized models, only what `optimize` gives as `fastest` can be saved")
    card, tensors = replace(model.card, merged_share=None, base=None), model.state_dict()
    if model.source and adapter_rank(model):
        source = model.source
        require(source != folder.resolve(), f"{folder} is this adapter's base, which saving would overwrite")
        tensors, digest = without_base(tensors, load(source).state_dict())
        is_folder = isinstance(source, Path)
        name = Path(os.path.relpath(source, folder.resolve())).as_posix() if is_folder else str(source)
        card = replace(card, base=Base(name, is_folder, digest))
    write_folder(folder, card, tensors, model.tokenizer)
