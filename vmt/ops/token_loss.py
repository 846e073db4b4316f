"""Cross-entropy over a vocabulary, without ever holding all the logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_LOGITS_AT_ONCE = {"cpu": 1 << 22, "other": 1 << 28}


def target_rows(hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """(..., width) and (...) as rows. A CPU drops those with no target; a GPU would have to wait for their count."""
    hidden, targets = hidden.flatten(0, -2), targets.flatten()
    return (hidden[targets >= 0], targets[targets >= 0]) if hidden.is_cpu else (hidden, targets)


def token_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The summed loss of `linear(hidden, weight, bias)` for (tokens, width) and (tokens). -1 is no target."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
    # Softmax ignores what all logits share. Without it they are small enough for half precision, and
    # their mean, which label smoothing needs, is zero.
    weight, bias = weight - weight.mean(0), None if bias is None else bias - bias.mean()
    with torch.autocast(device, enabled=False):
        return _ChunkedLoss.apply(hidden, weight, bias, targets, smoothing, dtype)


def _add_sums(total: Tensor, chances: Tensor, rows: Tensor) -> None:
    """`total += chances.T @ rows`, where no chance is above 1.

    In fp16 such a sum can pass 65,504, and no loss scale applies here. So the columns that could are scaled down.
    """
    if rows.dtype == torch.float16:
        shrink = (rows.abs().sum(0, dtype=torch.float32) / 2**15).clamp(min=1)
        total.addcmul_(chances.T @ (rows / shrink).half(), shrink)
    else:
        total += chances.T @ rows


class _ChunkedLoss(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        dtype: torch.dtype,
    ) -> Tensor:
        rows = max(256, _LOGITS_AT_ONCE["cpu" if hidden.is_cpu else "other"] // len(weight))
        low_weight, low_bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        loss, wanted = torch.zeros((), device=hidden.device), any(ctx.needs_input_grad)
        grad_hidden, grad_weight = (
            torch.zeros_like(hidden),
            torch.zeros_like(weight) if ctx.needs_input_grad[1] else None,
        )
        grad_bias = None if bias is None else torch.zeros_like(bias)
        for x, target, grad_x in zip(
            hidden.to(dtype).split(rows), targets[:, None].split(rows), grad_hidden.split(rows), strict=True
        ):
            counted, target = target >= 0, target.clamp(min=0)
            logits = F.linear(x, low_weight, low_bias)
            chances = logits.softmax(1)
            # The largest chance cannot underflow, so the normalizer is read off that one.
            normalizer = logits.amax(1, keepdim=True).float() - chances.amax(1, keepdim=True).float().log()
            loss += ((normalizer - (1 - smoothing) * logits.gather(1, target).float()) * counted).sum()
            if wanted:
                right = torch.arange(len(x), device=x.device), target[:, 0]
                chances[right] = (chances[right].float() - (1 - smoothing)).to(dtype)
                grad_x.copy_(chances @ low_weight * counted)
                if grad_weight is not None:
                    _add_sums(grad_weight, chances, x * counted)
                if grad_bias is not None:
                    _add_sums(grad_bias[:, None], chances, counted.to(dtype))
        ctx.save_for_backward(grad_hidden, grad_weight, grad_bias)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if each is None else each * scale for each in ctx.saved_tensors), None, None, None
