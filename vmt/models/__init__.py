"""One file a family: a config, its presets, and its assembly from the core."""

from typing import Any

from vmt.base.errors import choose
from vmt.models import vit
from vmt.models.base import Config, Model

PRESETS: dict[str, Config] = {**vit.PRESETS}


def create(preset: str, **changes: Any) -> Model:
    """A model with random weights, from a preset and changes to its config."""
    return choose("preset", preset, PRESETS).but(**changes).build()
