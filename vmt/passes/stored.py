"""Large models keep their matrices in the half precision that they were stored in, and compute as in fp32."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.models.base import Model
from vmt.nn.vocabulary import LMHead, Vocabulary

_FEWEST_WEIGHTS = 100_000_000


class StoredLinear(nn.Linear):
    """Widens its weight for each call, so that no wide copy of the whole model ever exists."""

    def forward(self, x: Tensor) -> Tensor:
        wide = self.weight.dtype.itemsize < x.dtype.itemsize
        return F.linear(x, self.weight.to(x.dtype) if wide else self.weight, self.bias)


def keep_stored_types(model: Model, tensors: Mapping[str, Tensor]) -> set[str]:
    """Prepare a large language model for these weights, in place. Gives the names of those to take as they are."""
    half = {name for name, tensor in tensors.items() if tensor.dtype in (torch.bfloat16, torch.float16)}
    if not model.can("continue_text") or sum(tensors[name].numel() for name in half) < _FEWEST_WEIGHTS:
        return set()
    layers = {f"{name}.weight": layer for name, layer in model.named_modules()}
    kept = {name for name in half if isinstance(layers.get(name), nn.Linear | Vocabulary | LMHead)}
    for name in kept:
        if type(layers[name]) is nn.Linear:
            layers[name].__class__ = StoredLinear
    return kept
