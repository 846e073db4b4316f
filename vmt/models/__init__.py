"""One file a family: a config, its presets, and its assembly from the core."""

from typing import Any

from vmt.base.errors import choose
from vmt.models import clip, decoder, detr, encoder, encoder_decoder, flamingo, swin, vit
from vmt.models import vision_language as vision_language  # it has no presets, only checkpoints
from vmt.models.base import Config, Model

PRESETS: dict[str, Config] = {
    name: config
    for family in (vit, swin, clip, encoder_decoder, decoder, encoder, detr, flamingo)
    for name, config in family.PRESETS.items()
}


def create(preset: str, **changes: Any) -> Model:
    """A model with random weights, from a preset and changes to its config.

    A part may be named by its own preset: `create("clip_b32", image="swin_t")`.
    """
    return configure(preset, **changes).build()


def configure(preset: str, **changes: Any) -> Config:
    config = choose("preset", preset, PRESETS)
    for name, value in changes.items():
        if isinstance(value, str) and isinstance(getattr(config, name, None), Config):
            changes[name] = choose("preset", value, PRESETS)
    return config.but(**changes)
