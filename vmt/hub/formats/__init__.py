"""Other libraries' checkpoints: one file for each layout, and the registry of them."""

from pathlib import Path

from vmt.base.errors import VmtError, require, some
from vmt.hub.formats.layout import Layout
from vmt.hub.formats.open_clip import OpenCLIP
from vmt.hub.formats.timm.layout import Timm
from vmt.hub.formats.transformers import bart, bert, clip, detr, dino, gpt2, idefics, llama, siglip, swin, t5, vit
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.files.writing import write_files
from vmt.hub.formats.transformers.positions import at_its_input_size, sinusoid_tables
from vmt.hub.source import Checkpoint
from vmt.models.base import Model

LAYOUTS: list[Layout] = [
    *(vit.ViT(), dino.DINOv2(), dino.DINOv2WithRegisters(), dino.DINOv3(), vit.IJEPA(), swin.Swin(), swin.SwinV2()),
    *(detr.DETR(), clip.CLIP(), siglip.SigLIP(), siglip.NaFlex(), idefics.Idefics3(), idefics.SmolVLM()),
    *(t5.T5(), bart.BART(), gpt2.GPT2(), llama.Llama(), llama.Qwen2(), llama.Qwen3(), bert.BERT(), bert.DistilBERT()),
    Timm(),
    OpenCLIP(),  # after timm, whose config in the same folder tells of the image tower only
]
"""Append your own. Of those that recognise a checkpoint, the last reads it."""


def layout_of(checkpoint: Checkpoint) -> Layout:
    for layout in reversed(LAYOUTS):
        if layout.recognises(checkpoint):
            return layout
    require(
        not checkpoint.has("adapter_config.json"), f"{checkpoint} is an adapter of PEFT's; merge it with that library"
    )
    if not checkpoint.has("config.json"):
        inside = [*checkpoint.folder.glob("best/card.json"), *checkpoint.folder.glob("checkpoint-*/config.json")]
        hint = f"; did you mean {some([each.parent for each in inside], 3)}?" if inside else ""
        raise VmtError(f"{checkpoint} is not a model folder: it has no card.json or config.json{hint}")
    known = ", ".join(each.name for each in LAYOUTS)
    raise VmtError(f"{checkpoint} has model_type {checkpoint.model_type!r}; vmt loads {known}")


def write_transformers(model: Model, folder: Path) -> None:
    """In the first of that library's layouts that can represent the model."""
    model = at_its_input_size(model)
    tensors, refusals = dict(model.state_dict()) | sinusoid_tables(model), []
    for layout in LAYOUTS:
        if isinstance(layout, TransformersLayout) and layout.stem and type(model.config) is layout.config:
            try:
                theirs = layout.represent(model.config, model.card, dict(tensors))
            except VmtError as error:
                refusals.append(f"{layout.stem}: {error}")
            else:
                return write_files(model, *theirs, folder)
    reasons = f" ({'; '.join(refusals)})" if refusals else ""
    raise VmtError(f"transformers has no class for this {model.config.family} model{reasons}; export it as ONNX")
