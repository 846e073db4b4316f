"""Telling which photos show a thing.

A cosine alone cannot, as its level differs between photos and between models. So a photo counts as showing a thing if
its cosine to it stands out among its cosines to everyday things, most of which any photo lacks.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from vmt.apps.embedder import Embedder
from vmt.apps.prompts import label_embeddings
from vmt.apps.search.nearest import widened
from vmt.apps.search.store import Store
from vmt.base.threads import chunks

_EVERYDAY = (
    *("animal", "building", "vehicle", "food", "furniture", "plant", "water", "sky", "road", "tool", "clothing", "toy"),
    *("sign", "machine", "mountain", "tree", "bird", "window", "door", "box", "lamp", "grass", "rock", "fence"),
    *("boat", "fruit", "bag", "paper", "floor", "wall", "sand", "bridge", "flower", "horse", "drink", "screen"),
    *("insect", "fish", "curtain", "wheel", "cloud", "book", "shoe", "rope", "stairs", "basket", "train", "snow"),
)
_TEMPLATES = ["a photo of {}.", "a photo with {} in it."]
_DEVIATIONS = 1.0  # measured by benchmarks/excluding.py
_ANY_ONE = {"people": "person"}  # the plural matches crowds, and one person is meant too


class Exclusion:
    def __init__(self, store: Store, embedder: Embedder, things: list[str], encode: Callable[..., np.ndarray]) -> None:
        """`encode` gives the embeddings of a tuple of texts."""
        self.store, self._everyday = store, label_embeddings(embedder, list(_EVERYDAY), _TEMPLATES)
        prompts = tuple(
            each.replace("{}", _ANY_ONE.get(it.strip().lower(), it)) for it in things for each in _TEMPLATES
        )
        self._things = F.normalize(torch.from_numpy(encode(prompts)).unflatten(0, (len(things), -1)).mean(1))

    def allowed(self, vector_ids: list[int]) -> list[bool]:
        """For each, whether it shows none of the things."""
        clear: set[int] = set()
        for block in chunks(vector_ids, 8192):
            ids, stored = self.store.vectors(block)
            spread, usual = torch.std_mean((vectors := widened(stored)) @ self._everyday.T, 1)
            clear.update(ids[((vectors @ self._things.T).amax(1) < usual + _DEVIATIONS * spread).numpy()].tolist())
        return [each in clear for each in vector_ids]
