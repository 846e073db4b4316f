"""The loss of imitating another model's logits."""

import torch.nn.functional as F
from torch import Tensor

TEMPERATURE = 2.0


def soft_loss(logits: Tensor, taught: Tensor, multi_label: bool = False, counted: Tensor | None = None) -> Tensor:
    """The mean divergence over (rows, classes), softened so that unlikely classes count (Hinton et al. 2015).

    With `counted`, (rows), it is the mean over the rows where that is true.
    """
    logits, taught = logits.float() / TEMPERATURE, taught.detach().float() / TEMPERATURE
    if multi_label:
        each = F.binary_cross_entropy_with_logits(logits, taught.sigmoid(), reduction="none")
    else:
        each = F.kl_div(logits.log_softmax(1), taught.log_softmax(1), reduction="none", log_target=True)
    if counted is None:
        return TEMPERATURE**2 * each.sum() / max(len(logits), 1)
    return TEMPERATURE**2 * (each.sum(1) * counted).sum() / counted.sum().clamp(min=1)
