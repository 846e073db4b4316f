"""A name for a model's weights and preprocessing, for caches and indexes to go by."""

import hashlib
import json
from contextlib import suppress

from vmt.base.files import cache_folder, read_json, write_json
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
    """Changes whenever the checkpoint's files do. It reads none of them."""
    files = sorted(path for path in checkpoint.folder.resolve().iterdir() if path.suffix in (".json", ".safetensors"))
    state = [(str(path), (found := path.stat()).st_size, found.st_mtime_ns, found.st_ctime_ns) for path in files]
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:32]


def remembered_fingerprint(state: str, model: Model) -> str:
    """The fingerprint of a model that is as it was loaded from files in `state`."""
    note = cache_folder("fingerprints") / f"{state}.json"
    if note.is_file():
        return read_json(note)
    found = fingerprint(model)
    with suppress(OSError):  # with a read-only cache, it is only slower
        write_json(note, found)
    return found
