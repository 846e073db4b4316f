"""The stored vectors that are nearest to a query."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from vmt.apps.search import codes as compressed
from vmt.apps.search.store import Store
from vmt.base.console import log
from vmt.base.errors import VmtError

_SHORTLIST = 1500


def widened(vectors: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(vectors).float()  # ten times faster than numpy's conversion


class Nearest:
    """Holds the codes, if any, and the vectors that they do not cover. It follows an index that is growing."""

    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, threading.Lock()
        self._coded: object = "not read"

    def __call__(self, query: np.ndarray, count: int, among: np.ndarray | None = None) -> list[tuple[int, float]]:
        """(vector id, exact score), best first. An id may have been removed since it was read."""
        codes, ids, vectors = self._current()
        wanted = torch.from_numpy(query)
        scores = (vectors @ wanted).numpy()
        if codes is not None:
            if among is not None and len(among) <= compressed.EXACT_UP_TO:
                shortlist = among
            else:
                share = 1 if among is None else min(1, len(among) / codes.ntotal)
                shortlist = codes.search(query[None], min(int((_SHORTLIST + 4 * count) / share), codes.ntotal))[1][0]
            more_ids, more = self._sound(*self.store.vectors(np.setdiff1d(shortlist, ids).tolist()))
            ids, scores = np.concatenate((ids, more_ids)), np.concatenate((scores, (more @ wanted).numpy()))
        if among is not None:
            inside = np.isin(ids, among)
            ids, scores = ids[inside], scores[inside]
        if len(ids) > count:
            good = scores >= np.partition(scores, -count)[-count]
            ids, scores = ids[good], scores[good]
        best = np.lexsort((ids, -scores))[:count]  # ties fall the same way whatever the count
        return list(zip(ids[best].tolist(), scores[best].tolist(), strict=True))

    def _current(self) -> tuple[Any, np.ndarray, torch.Tensor]:
        with self._lock:
            if (coded := self.store.fact("coded")) != self._coded:
                self._codes, self._last = compressed.read_codes(self.store)
                self._ids, self._vectors = np.empty(0, int), torch.empty(0, self.store.fact("width"))
                self._coded = coded
            if blocks := list(self.store.vectors_after(self._last)):
                self._last, sound = int(blocks[-1][0][-1]), [self._sound(*block) for block in blocks]
                self._ids = np.concatenate([self._ids, *(ids for ids, _ in sound)])
                self._vectors = torch.cat([self._vectors, *(vectors for _, vectors in sound)])
            return self._codes, self._ids, self._vectors

    def _sound(self, ids: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        """SQLite has no checksums, but a vector that is no longer of unit length was damaged."""
        vectors = widened(stored)
        sound = ((vectors.norm(dim=1) - 1).abs() < 0.01).numpy()
        if sound.all():
            return ids, vectors
        log.warning(
            f"{(~sound).sum():,} photos' vectors are damaged, and left out until `vmt index` encodes them again"
        )
        with suppress(VmtError):  # a read-only index can still be searched
            self.store.forget_vectors(ids[~sound].tolist())
        return ids[sound], vectors[sound]
