"""The loss of imitating another model's logits."""

import torch.nn.functional as F
from torch import Tensor

TEMPERATURE = 2.0


def soft_loss(logits: Tensor, taught: Tensor, multi_label: bool = False) -> Tensor:
    """The mean divergence over (rows, classes), softened so that unlikely classes count (Hinton et al. 2015)."""
    logits, taught = logits.float() / TEMPERATURE, taught.detach().float() / TEMPERATURE
    if multi_label:
        total = F.binary_cross_entropy_with_logits(logits, taught.sigmoid(), reduction="sum")
    else:
        total = F.kl_div(logits.log_softmax(1), taught.log_softmax(1), reduction="sum", log_target=True)
    return TEMPERATURE**2 * total / max(len(logits), 1)
