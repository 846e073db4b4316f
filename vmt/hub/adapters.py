"""Adapter folders hold only the weights that differ from those of a base, which the card names."""

import hashlib
from collections import Counter

import torch
from torch import Tensor

from vmt.base.errors import require
from vmt.hub.weights import Tensors

_SAMPLED = 4096
_FROM = "<-"


def without_base(tensors: Tensors, base: Tensors) -> tuple[Tensors, str]:
    """The tensors to store, and a digest of those left to the base.

    One that the base holds too, under any name, is stored as an empty tensor called `ours<-theirs`.
    """
    names = {_digest([tensor]): name for name, tensor in base.items()}
    own, shared = {}, {}
    for name, tensor in tensors.items():
        theirs = names.get(_digest([tensor]))
        if theirs and torch.equal(tensor.cpu(), base[theirs].to(tensor.dtype)):
            shared[name + _FROM + theirs] = tensor
        else:
            own[name] = tensor
    return own | {name: torch.empty(0) for name in shared}, _digest([shared[name] for name in sorted(shared)])


def with_base(stored: Tensors, base: Tensors, digest: str, if_changed: str) -> Tensors:
    links = [name.split(_FROM) for name in sorted(stored) if _FROM in name]
    uses = Counter(theirs for _, theirs in links)  # tensors that only happen to be equal must not become one
    shared = {ours: base.get(theirs, torch.empty(0)).to("cpu", copy=uses[theirs] > 1) for ours, theirs in links}
    require(_digest(list(shared.values())) == digest, if_changed)
    return {name: tensor for name, tensor in stored.items() if _FROM not in name} | shared


def _digest(tensors: list[Tensor]) -> str:
    """From evenly spaced values, as training moves them all."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(str(tuple(tensor.shape)).encode())
        digest.update(tensor.flatten()[:: 1 + tensor.numel() // _SAMPLED].cpu().float().contiguous().numpy().data)
    return digest.hexdigest()[:32]
