"""Convolutions for inference: folded, in a lower precision, and on a CPU fused with what follows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.hardware import onednn_has
from vmt.nn.convolution import Convolution
from vmt.passes.rewrite import replace_modules


class InferenceConvolution(nn.Module):
    def __init__(self, layer: Convolution, dtype: torch.dtype) -> None:
        super().__init__()
        weight, self.bias = (each.to(dtype) for each in layer.folded())
        self.weight = weight.contiguous(memory_format=torch.channels_last)
        self.stride, self.padding, self.relu = [layer.stride] * 2, [layer.padding] * 2, layer.relu
        self.fused = weight.is_cpu and onednn_has(dtype)
        self.last: tuple[object, Tensor] = None, self.weight

    def _packed_for(self, x: Tensor) -> Tensor:
        """oneDNN's layout depends on the input's shape, and it is very slow to turn one such layout into another."""
        case, (known, packed) = (x.shape, torch.get_num_threads()), self.last
        if known != case:
            geometry = self.padding, self.stride, [1, 1], 1
            packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, x.shape)
            self.last = case, packed
        return packed

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        x = x.to(self.bias.dtype).contiguous(memory_format=torch.channels_last)
        if not self.fused:
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
            y = y if shortcut is None else y.add_(shortcut)
            return y.relu_() if self.relu else y
        layer = self._packed_for(x), self.bias, self.padding, self.stride, [1, 1], 1
        activation: tuple[str, list[float], str] = "relu" if self.relu else "none", [], ""
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise.default(x, *layer, *activation)
        # Into the shortcut itself, which nothing reads afterwards.
        return torch.ops.mkldnn._convolution_pointwise_.binary(shortcut, x, *layer, "add", 1.0, *activation)


def pack_convolutions(model: nn.Module, dtype: torch.dtype) -> None:
    replace_modules(model, lambda each: InferenceConvolution(each, dtype) if isinstance(each, Convolution) else None)
