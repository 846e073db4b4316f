"""Attention by random features, in time linear in the tokens (Choromanski et al. 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor

_CHUNK = 128


def orthogonal_features(count: int, width: int) -> Tensor:
    """(count, width): each row is a normal vector, and rows are orthogonal in blocks, which lowers the error."""
    turns, triangles = torch.linalg.qr(torch.randn(-(-count // width), width, width))
    directions = (turns * triangles.diagonal(dim1=1, dim2=2).sign()[:, None]).mT.flatten(0, 1)[:count]
    return directions * torch.randn(count, width).norm(dim=1, keepdim=True)


def feature_attention(
    query: Tensor, key: Tensor, value: Tensor, features: Tensor, scale: float, padding_mask: Tensor | None, causal: bool
) -> Tensor:
    """An estimate of softmax attention. If it is causal, there are as many queries as keys."""
    with torch.autocast(query.device.type, enabled=False):  # the exponentials need fp32's range
        query, key = query.float() * scale**0.5, key.float() * scale**0.5
        asks = (query @ features.T).softmax(-1)  # a factor on all of a query's features cancels
        offers = (key @ features.T - key.square().sum(-1, keepdim=True) / 2).exp() + 1e-12
        if padding_mask is not None:
            offers = offers * padding_mask[:, None, :, None]
        counted = F.pad(value.float(), (0, 1), value=1.0)  # the last channel sums the weights
        sums = _running_sums(asks, offers, counted) if causal else asks @ (offers.mT @ counted)
        return (sums[..., :-1] / sums[..., -1:].clamp(min=1e-15)).to(value.dtype)


def _running_sums(asks: Tensor, offers: Tensor, value: Tensor) -> Tensor:
    """Within a chunk by a triangle of scores; from earlier chunks by their summed state."""
    tokens = asks.shape[2]
    asks, offers, value = (
        F.pad(each, (0, 0, 0, -tokens % _CHUNK)).unflatten(2, (-1, _CHUNK)) for each in (asks, offers, value)
    )
    earlier = F.pad((offers.mT @ value).cumsum(2)[:, :, :-1], (0, 0, 0, 0, 1, 0))
    return (asks @ earlier + (asks @ offers.mT).tril() @ value).flatten(2, 3)[:, :, :tokens]
