"""Boxes as (..., 4), and the loss of a set of them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.base.transfers import upload
from vmt.ops.positions import grid_coordinates

_L1, _GIOU, _NO_OBJECT = 5.0, 2.0, 0.1


def corners(boxes: Tensor) -> Tensor:
    """From centre and size, to left, top, right and bottom."""
    return torch.cat((boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2), -1)


def centred(boxes: Tensor) -> Tensor:
    return torch.cat(((boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]), -1)


def _box_costs(found: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance, and one less the generalized overlap, of centred boxes that broadcast."""
    # torchvision's loss selects by masks, each of which waits for the device.
    (start, end), (other_start, other_end) = corners(found).chunk(2, -1), corners(wanted).chunk(2, -1)
    shared = _area((end.minimum(other_end) - start.maximum(other_start)).clamp(min=0))
    union = _area(found[..., 2:]) + _area(wanted[..., 2:]) - shared
    hull = _area(end.maximum(other_end) - start.minimum(other_start))
    return (found - wanted).abs().sum(-1), 1 - shared / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]  # the gradient of `prod` waits too, to look for zeros


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, classes: Tensor, wanted: Tensor) -> Tensor:
    """The cheapest pairing of queries with objects: rows of (layer, picture, query, object).

    `logits` and `boxes` are (layers, batch, queries, ...); `classes` (batch, objects), padded with -1, and
    `wanted` (batch, objects, 4) are the truth. All costs go to the host at once.
    """
    from scipy.optimize import linear_sum_assignment

    chances = logits.softmax(-1).take_along_dim(classes.clamp(min=0)[None, :, None], -1)
    distance, apart = _box_costs(boxes[..., None, :], wanted[None, :, None])
    costs = (_L1 * distance + _GIOU * apart - chances).nan_to_num(1e6, 1e6, -1e6)
    costs = costs.masked_fill((classes < 0)[:, None], math.inf).cpu()
    counts = costs[0, :, 0].isfinite().sum(1).tolist()
    table = costs.numpy()
    pairs = [
        (layer, picture, query, thing)
        for layer in range(len(costs))
        for picture, count in enumerate(counts)
        for query, thing in zip(*linear_sum_assignment(table[layer, picture, :, :count]), strict=True)
    ]
    return upload(torch.tensor(pairs, dtype=torch.long).view(-1, 4), logits.device)


def set_loss(logits: Tensor, boxes: Tensor, classes: Tensor, wanted: Tensor, objects: Tensor) -> dict[str, Tensor]:
    """The three losses of Carion et al. 2020, summed over layers, for arguments as in `match`.

    Each is a mean over pictures, scaled for `objects` in an average one, so that parts of a batch add up.
    """
    layer, picture, query, thing = match(logits, boxes, classes, wanted).T
    _, batch, queries, outputs = logits.shape
    targets = torch.full(logits.shape[:3], outputs - 1, device=logits.device)
    targets[layer, picture, query] = classes[picture, thing]
    weights = F.pad(logits.new_ones(outputs - 1), (0, 1), value=_NO_OBJECT)
    total = F.cross_entropy(logits.flatten(0, 2), targets.flatten(), weights, reduction="sum")
    distance, apart = _box_costs(boxes[layer, picture, query], wanted[picture, thing])
    parts = {
        "class": total / (batch * (objects + _NO_OBJECT * (queries - objects).clamp(min=0))),
        "l1": distance.sum() / (batch * objects.clamp(min=1e-3)),
        "giou": apart.sum() / (batch * objects.clamp(min=1e-3)),
    }
    return {"loss": parts["class"] + _L1 * parts["l1"] + _GIOU * parts["giou"], **parts}


def dense_loss(logits: Tensor, classes: Tensor, wanted: Tensor) -> Tensor:
    """Each token of a square grid names the smallest object over it, or none. Arguments are as in `match`."""
    side, nothing = math.isqrt(logits.shape[1]), logits.shape[2] - 1
    at = (grid_coordinates((side, side), logits.device).flip(1) + 0.5) / side
    inside = ((at[:, None] - wanted[:, None, :, :2]).abs() < wanted[:, None, :, 2:] / 2).all(-1)
    areas = torch.where(inside & (classes >= 0)[:, None], wanted[:, None, :, 2:].prod(-1), 3.0)
    targets = F.pad(classes, (0, 1), value=nothing).gather(1, F.pad(areas, (0, 1), value=2.0).argmin(-1))
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
