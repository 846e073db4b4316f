"""A name for a model's weights and preprocessing, for caches and indexes to go by."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from vmt.base.files import state_of
from vmt.hub.source import Checkpoint
from vmt.models.base import Model

_FOR_TRAINING = ("dropout", "attention_dropout", "drop_path")


def fingerprint(model: Model) -> str:
    """Equal for a hub model and its saved folder. Indexes store it, so its recipe must never change."""
    image, text = model.card.image, model.card.text
    inputs = [image and (image.size, image.resize, image.keep_aspect, image.mean, image.std), text and text.length]
    digest = hashlib.sha256(json.dumps(inputs).encode())
    for tensor in model.parameters():
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    digest.update(model.tokenizer.content if model.tokenizer else b"")
    return digest.hexdigest()[:32]


def behaviour(model: Model) -> dict[str, Any]:
    """The settings that shape a model's outputs, which `fingerprint` leaves out, under names like `text.depth`."""

    def flat(settings: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
        for name, value in settings.items():
            if isinstance(value, dict):
                yield from flat(value, f"{start}{name}.")
            elif name not in _FOR_TRAINING and (name, value) != ("kernel", "plain"):
                yield start + name, value

    card = model.card.to_json()
    settings = model.config.to_json() | {"image input": card["image"], "text input": card["text"]}
    return dict(flat(json.loads(json.dumps(settings))))


def files_state(checkpoint: Checkpoint) -> str:
    files = (path for path in checkpoint.folder.resolve().iterdir() if path.suffix in (".json", ".safetensors"))
    return state_of(*sorted(files))
