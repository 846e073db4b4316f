"""The largest few of very many."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_GROUP = 128


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` of (rows, columns). On a CPU, that and `argmax` are far slower than `amax`."""
    if not scores.is_cpu or scores.shape[1] < 4 * count * _GROUP:
        return scores.topk(count)
    groups = F.pad(scores, (0, -scores.shape[1] % _GROUP), value=-math.inf).unflatten(1, (-1, _GROUP))
    chosen = groups.amax(2).topk(count).indices  # the best values lie in the groups with the best maxima
    values, inside = groups[torch.arange(len(scores))[:, None], chosen].flatten(1).topk(count)
    return values, (chosen.gather(1, inside // _GROUP) * _GROUP + inside % _GROUP).clamp(max=scores.shape[1] - 1)
