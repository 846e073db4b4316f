"""Groups of vectors that are nearly the same."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmt.apps.search import codes as compressed
from vmt.apps.search.nearest import widened

_BLOCK = 2048
_MOST_LINKS = 8  # for each vector and block: enough to connect a group, however many copies it has


def group_numbers(vectors: np.ndarray, threshold: float) -> np.ndarray:
    """A number for each vector, shared by those that a chain of cosines of `threshold` or more connects."""
    links = [np.empty((2, 0), int)]
    for members in _neighbourhoods(vectors):
        near = widened(vectors[members])
        for start in range(0, len(near), _BLOCK):
            for other in range(start, len(near), _BLOCK):
                cosines = near[start : start + _BLOCK] @ near[other : other + _BLOCK].T
                rows = (cosines.amax(1) >= threshold).nonzero()[:, 0]
                best = cosines[rows].topk(min(_MOST_LINKS, cosines.shape[1]))
                row, rank = (best.values >= threshold).nonzero().T
                links.append(members[torch.stack((start + rows[row], other + best.indices[row, rank])).numpy()])
    return linked_groups(np.concatenate(links, axis=1), len(vectors))


def linked_groups(links: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` items, shared by those that a chain of `links`, as (2, pairs), connects."""
    first, second = links
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _neighbourhoods(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """All the vectors if they are few; else clusters, with each vector in its two nearest."""
    if len(vectors) <= compressed.EXACT_UP_TO:
        yield np.arange(len(vectors))
        return
    count = int(len(vectors) ** 0.5)
    centres = _k_means(widened(vectors[:: max(1, len(vectors) // (32 * count))]), count)
    blocks = np.array_split(vectors, len(vectors) // _BLOCK + 1)
    homes = torch.cat([(widened(block) @ centres.T).topk(2).indices for block in blocks]).numpy().ravel()
    yield from np.split(homes.argsort(kind="stable") // 2, np.bincount(homes).cumsum()[:-1])


def _k_means(points: torch.Tensor, count: int) -> torch.Tensor:
    """Unit centres, by cosine. Not faiss's, which cannot run beside torch on macOS."""
    centres = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]]
    for _ in range(6):
        nearest = torch.cat([(block @ centres.T).argmax(1) for block in points.split(_BLOCK)])
        centres = F.normalize((1e-3 * centres).index_add_(0, nearest, points))  # one with no points stays
    return centres
