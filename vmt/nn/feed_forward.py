"""The position-wise half of a block."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.stack import normed


class QuickGELU(nn.Module):
    """x * sigmoid(1.702 x). Weights trained with it run with plain GELU too, and are silently worse."""

    SCALE = 1.702

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x * self.SCALE) / self.SCALE


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "quick_gelu": QuickGELU,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
}


class FeedForward(nn.Module):
    """With `gated`, the activation's output scales a second projection: SwiGLU with SiLU, GEGLU with GELU."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: nn.Module,
        bias: bool,
        gated: bool,
        inner_norm: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.up: nn.Module = nn.Linear(width, hidden, bias)
        self.activation = activation
        self.gated = nn.Linear(width, hidden, bias) if gated else None
        self.inner_norm = inner_norm
        self.down: nn.Module = nn.Linear(hidden, width, bias)

    def forward(self, x: Tensor, ctx: Context) -> Tensor:
        hidden = self.activation(self.up(x))
        return self.down(normed(self.inner_norm, hidden if self.gated is None else hidden * self.gated(x)))
