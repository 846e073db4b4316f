"""Losses over (pictures, texts) logits, where `matches` marks every pair that belongs together."""

import torch.nn.functional as F
from torch import Tensor


def softmax_loss(logits: Tensor, matches: Tensor) -> Tensor:
    """Each picture picks among texts and each text among pictures. Several matches share the target."""

    def picking(dim: int) -> Tensor:
        return -((logits.log_softmax(dim) * matches).sum(dim) / matches.sum(dim)).mean()

    return (picking(0) + picking(1)) / 2


def sigmoid_loss(logits: Tensor, matches: Tensor) -> Tensor:
    """Each pair is a yes-or-no question; summed over pictures, averaged over texts."""
    return F.binary_cross_entropy_with_logits(logits, matches.to(logits.dtype), reduction="none").sum(0).mean()
