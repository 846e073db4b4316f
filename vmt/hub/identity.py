"""A name for a model's weights and preprocessing, for caches and indexes to go by."""

import hashlib
import json

from vmt.base.files import state_of
from vmt.hub.source import Checkpoint
from vmt.models.base import Model


def fingerprint(model: Model) -> str:
    """Equal for a hub model and its saved folder. Indexes store it, so its recipe must never change."""
    image, text = model.card.image, model.card.text
    inputs = [image and (image.size, image.resize, image.keep_aspect, image.mean, image.std), text and text.length]
    digest = hashlib.sha256(json.dumps(inputs).encode())
    for tensor in model.parameters():
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    digest.update(model.tokenizer.definition.encode() if model.tokenizer else b"")
    return digest.hexdigest()[:32]


def files_state(checkpoint: Checkpoint) -> str:
    files = (path for path in checkpoint.folder.resolve().iterdir() if path.suffix in (".json", ".safetensors"))
    return state_of(*sorted(files))
