"""A convolution with a frozen batch norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Convolution(nn.Module):
    """Takes and gives (batch, width, rows, columns). The norm's numbers are buffers, so they never train."""

    scale: Tensor
    shift: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: int, width: int, size: int, stride: int = 1, relu: bool = True, gain: float = 1) -> None:
        super().__init__()
        self.stride, self.padding, self.relu = stride, size // 2, relu
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(width, inputs, size, size)))
        for name, value in (("scale", gain), ("shift", 0), ("mean", 0), ("variance", 1)):
            self.register_buffer(name, torch.full((width,), float(value)))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that does both."""
        factor = self.scale * (self.variance + 1e-5).rsqrt()
        return self.weight * factor[:, None, None, None], self.shift - self.mean * factor

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        y = F.conv2d(x.contiguous(memory_format=torch.channels_last), *self.folded(), self.stride, self.padding)
        y = y if shortcut is None else y + shortcut
        return y.relu() if self.relu else y
