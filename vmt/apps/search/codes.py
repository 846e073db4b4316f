"""Compressed vectors, for an index that is too large to scan exactly.

All codes are scanned (faiss's 4-bit product quantizer), and the best are scored again exactly. A
graph or an inverted file would visit fewer, but goes astray on text, which lies far from every picture.
"""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from vmt.apps.search.store import Store
from vmt.base.console import log, track
from vmt.base.files import checksum
from vmt.base.outputs import claimed, replacing

EXACT_UP_TO = 50_000
USABLE = sys.platform != "darwin"
"""On macOS, faiss and torch each bring an OpenMP, and crash together. There every vector is scanned."""
_MOST_UNCODED = 10_000
_MOST_PARTS = 256  # faiss sums their 8-bit scores in 16 bits
_TRAINING_VECTORS = 8192


def codes_path(store: Store) -> Path:
    return store.path.with_name("codes.faiss")


def refresh_codes(store: Store) -> None:
    """Make the codes again if many vectors came or went since. Newer ones are scanned exactly until then."""
    count, path = store.vector_count(), codes_path(store)
    if count <= EXACT_UP_TO:
        path.unlink(missing_ok=True)
        return
    if not USABLE:
        return
    if are_sound(store):
        coded = store.fact("coded")
        new = store.value("SELECT count(*) FROM vectors WHERE id > ?", coded["last"])
        if new <= _MOST_UNCODED and count - new >= 0.8 * coded["count"]:
            return
    import faiss

    width = store.fact("width")
    parts = max(each for each in range(1, min(_MOST_PARTS, max(width // 2, 1)) + 1) if width % each == 0)
    # The rotation spreads the few large channels of such embeddings over all the parts.
    codes = faiss.index_factory(width, f"IDMap,RR{width},PQ{parts}x4fs", faiss.METRIC_INNER_PRODUCT)
    codes.train(sample(store, _TRAINING_VECTORS))
    for ids, vectors in track(store.vectors_after(0, 32768), "compressing", "blocks", math.ceil(count / 32768)):
        codes.add_with_ids(vectors.astype(np.float32), ids)
    with replacing(path, claimed) as partial:
        faiss.serialize_index(codes).tofile(partial)
    store.set_fact("coded", {"last": int(ids[-1]), "count": count, "checksum": checksum(path)})


def are_sound(store: Store) -> bool:
    """Whether the file is the one that the index recorded."""
    path = codes_path(store)
    return path.is_file() and checksum(path) == (store.fact("coded") or {}).get("checksum")


def read_codes(store: Store) -> tuple[Any, int]:
    """The codes, and the last vector id that they cover. (None, 0) if there are none that can be trusted."""
    if not USABLE:
        return None, 0
    if not are_sound(store):
        if codes_path(store).exists():
            log.warning(f"{codes_path(store)} cannot be verified, so searching is slower until `vmt index` remakes it")
        return None, 0
    import faiss

    codes: Any = faiss.read_index(str(codes_path(store)))
    return codes, codes.id_map.at(codes.ntotal - 1)


def sample(store: Store, count: int) -> np.ndarray:
    """About `count` vectors from all over the index, in fp32; the same ones each time."""
    ids = [row[0] for row in store.run("SELECT id FROM vectors ORDER BY digest LIMIT ?", count)]
    return store.vectors(ids)[1].astype(np.float32)
