"""The holder of a network that another library built. Passes leave its inside alone."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import require

_LEAST_COSINE = 0.9995


class Foreign(nn.Module):
    dtype: torch.dtype | None = None
    """Of its matmuls and convolutions, once it is prepared for inference."""

    def __init__(self, network: nn.Module, example: Callable[[], Tensor]) -> None:
        super().__init__()
        self.network: Any = network
        self.example = example

    def forward(self, x: Tensor, function: Callable[[Tensor], Any] | None = None) -> Any:
        """What the network, or a `function` that calls it, makes of `x`."""
        narrow = self.dtype not in (None, torch.float32)
        with torch.autocast(x.device.type, self.dtype) if narrow else nullcontext():
            return (function or self.network)(x)

    def prepare(self, dtype: torch.dtype) -> None:
        """Some architectures lose much in half precision, so an example decides whether this one may use it."""
        self.dtype = torch.float32
        if dtype != torch.float32:
            x = self.example().to(next(self.parameters()).device)
            expected, self.dtype = pooled_of(self(x)), dtype
            if not F.cosine_similarity(pooled_of(self(x)).float(), expected).mean() >= _LEAST_COSINE:
                self.dtype = torch.float32

    def checkpoint(self) -> None:
        """Compute activations twice in training, by the library's own switch."""
        try:
            self.network.set_grad_checkpointing(True)
        except (AssertionError, AttributeError, NotImplementedError):
            require(False, f"{type(self.network).__name__} has no activation checkpointing")


def pooled_of(output: Any) -> Tensor:
    """A network may give its tokens too."""
    return output["pooled"] if isinstance(output, dict) else output[0] if isinstance(output, tuple | list) else output


def smooth_noise(size: tuple[int, int]) -> Tensor:
    """Two pictures of blotches, always the same."""
    return F.interpolate(torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0)), size, mode="bilinear")
