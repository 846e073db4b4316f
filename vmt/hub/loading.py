"""`load`: our own folders, and other libraries' checkpoints."""

from collections.abc import Callable
from pathlib import Path

from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike
from vmt.hub import clip_layouts, convolutional, transformers_text, transformers_vision
from vmt.hub.folder import CARD, read_card, read_folder, read_tokenizer
from vmt.hub.rules import Conversion
from vmt.hub.source import Checkpoint
from vmt.hub.timm_layout import convert_timm
from vmt.hub.weights import assemble
from vmt.models import PRESETS
from vmt.models.base import Model

Converter = Callable[[Checkpoint], Conversion]

BY_MODEL_TYPE: dict[str, Converter] = {
    "vit": transformers_vision.convert_vit,
    "dinov2": transformers_vision.convert_vit,
    "ijepa": transformers_vision.convert_vit,
    "detr": convolutional.convert_detr,
    "swin": transformers_vision.convert_swin,
    "clip": clip_layouts.convert_clip,
    "siglip": clip_layouts.convert_siglip,
    "t5": transformers_text.convert_t5,
    "bart": transformers_text.convert_bart,
    "gpt2": transformers_text.convert_gpt2,
    "bert": transformers_text.convert_bert,
    "distilbert": transformers_text.convert_bert,
}


def load(source: PathLike) -> Model:
    """The model in a folder or under a hub id: fp32, in eval mode, on the CPU."""
    return read_checkpoint(locate(source))


def locate(source: PathLike) -> Checkpoint:
    try:
        return Checkpoint(source)
    except VmtError:
        require(source not in PRESETS, f"{source} is a preset, which has no weights; `vmt models` lists some that do")
        raise


def read_checkpoint(checkpoint: Checkpoint) -> Model:
    model = _read_ours(checkpoint.folder) if checkpoint.has(CARD) else _read_theirs(checkpoint)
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


def _read_theirs(checkpoint: Checkpoint) -> Model:
    try:
        found = _converter(checkpoint)(checkpoint)
    except KeyError as error:
        raise VmtError(f"{checkpoint} lacks the setting or tensor {error}") from None
    model = assemble(found.config, found.tensors, checkpoint)
    model.tokenizer = (found.tokenizer or read_tokenizer(checkpoint.folder)) if found.text else None
    model.update_card(image=found.image, text=found.text, generation=found.generation, multi_label=found.multi_label)
    if found.labels:
        model.update_card(labels=list(found.labels.values()), label_ids=list(found.labels))
    return model


def _converter(checkpoint: Checkpoint) -> Converter:
    if checkpoint.has("open_clip_config.json"):  # a timm config beside it tells of the image tower only
        return clip_layouts.convert_open_clip
    hint = f"; did you mean {checkpoint.folder / 'best'}?" if checkpoint.has(f"best/{CARD}") else ""
    require(checkpoint.has("config.json"), f"{checkpoint} is not a model folder: it has no {CARD}{hint}")
    settings = checkpoint.json("config.json")
    if "architecture" in settings:
        return convert_timm
    kind = settings.get("model_type")
    if kind not in BY_MODEL_TYPE:
        raise VmtError(f"{checkpoint} has model_type {kind!r}; vmt loads {', '.join(BY_MODEL_TYPE)}")
    return BY_MODEL_TYPE[kind]
