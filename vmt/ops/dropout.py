"""Dropout that is quick on a CPU too."""

import torch
import torch.nn.functional as F
from torch import Tensor


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """On a CPU, torch draws a number for each element, on one core. Here each draw serves four."""
    if not (training and rate):
        return x
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
    kept = words.view(torch.int16)[: x.numel()].view(x.shape) >= min(round(rate * 65536), 65535) - 32768
    return x * kept.view(torch.uint8).to(x.dtype).div_(1 - rate)
