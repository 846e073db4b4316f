"""The model that a run starts from."""

import json
from collections.abc import Callable
from typing import Any

import torch

from vmt.base.errors import require
from vmt.hub.loading import load
from vmt.hub.weights import skeleton
from vmt.models import configure
from vmt.models.base import Model
from vmt.passes.lora import add_adapters, merge_adapters
from vmt.train.memory import check_room
from vmt.train.settings import Settings


def starting_model(settings: Settings, prepare: Callable[[Any], None] | None = None, /, **changes: Any) -> Model:
    """Load `--init`, or build the preset `--model` with `changes` and `--set`, from the run's seed.

    `prepare` sees a loaded model before it gets adapters, and may freeze parts that should have none.
    """
    torch.manual_seed(settings.seed)
    if settings.init:
        model = load(settings.init)
        if prepare:
            prepare(model)
        if settings.lora:
            add_adapters(model, settings.lora)
        else:
            merge_adapters(model.float())
        return model
    config = configure(settings.model, **changes | config_changes(settings))
    check_room(skeleton(config), training=False)
    return config.build()


def config_changes(settings: Settings) -> dict[str, Any]:
    changes = {}
    for change in settings.set:
        name, equals, text = change.partition("=")
        require(equals, f"--set takes NAME=VALUE, not {change!r}")
        changes[name.replace("-", "_")] = _value(text)
    return changes


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
