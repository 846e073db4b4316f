"""The CPU's back end: weights packed for oneDNN, with what follows fused in. Only it calls private torch operators."""

from operator import attrgetter

import torch
from torch import Tensor, nn

from vmt.base.hardware import cpu_has, cpu_has_int8
from vmt.ops.int8 import round_rows, to_bytes, zero_point
from vmt.passes.fuse import InferenceConvolution
from vmt.passes.linear import InferenceLinear, Lowered

_TYPICAL_ROWS = 512  # oneDNN picks the packed layout from this


class Linear(Lowered):
    def __init__(self, layer: InferenceLinear) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.contiguous(), _TYPICAL_ROWS)
        names: dict[type, str] = {nn.GELU: "gelu", nn.ReLU: "relu", nn.SiLU: "swish"}
        self.fused = names.get(type(layer.activation), "none"), (), getattr(layer.activation, "approximate", "")
        self.bias, self.activation = layer.bias, layer.activation if self.fused[0] == "none" else None

    def __call__(self, x: Tensor) -> Tensor:
        y = torch.ops.mkldnn._linear_pointwise.default(x.to(self.weight.dtype), self.weight, self.bias, *self.fused)
        return y if self.activation is None else self.activation(y)


class Int8Linear(Lowered):
    """Weights with a scale for each output, and inputs with one for each token: no calibration, and no clipping."""

    def __init__(self, layer: InferenceLinear) -> None:
        levels = 127 if cpu_has("avx512_vnni") else 63  # without VNNI, sums of two products saturate
        whole, scales = round_rows(layer.weight.float(), levels)
        self.weight, self.scales = torch.ops.onednn.qlinear_prepack(whole, None), scales[:, 0]
        self.floor, self.zeros = layer.floor, torch.zeros(len(whole), dtype=torch.long)
        # Quicker as a bias than as oneDNN's zero point.
        self.unshift = -zero_point(self.floor) * whole.sum(1, dtype=torch.int32) * self.scales
        self.bias = torch.zeros(len(whole)) if layer.bias is None else layer.bias
        # GELU's tanh kind is slower, and differs by far less than int8 does.
        in_place = {nn.GELU: torch.ops.aten.gelu_.default, nn.SiLU: torch.ops.aten.silu_.default}
        self.activation = in_place.get(type(layer.activation), layer.activation)

    def __call__(self, x: Tensor) -> Tensor:
        unsigned, scales = to_bytes(x.detach().float(), self.floor)
        y = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 0, self.weight, self.scales, self.zeros, self.unshift, 1.0, 0, torch.float32, "none", [], ""
        )
        y = torch.addcmul(self.bias, y, scales, out=y)
        return y if self.activation is None else self.activation(y)

    def unpack(self) -> Tensor:
        return (self.weight.to_dense() * self.scales).T.contiguous()


class Convolution(Lowered):
    def __init__(self, layer: InferenceConvolution) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        self.geometry = [layer.padding] * 2, [layer.stride] * 2, [1, 1], 1
        self.activation = "relu" if layer.relu else "none", (), ""
        self.last: tuple[object, Tensor] = None, self.weight

    def __call__(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        # oneDNN's layout depends on the input's shape, and it is very slow to turn one such layout into another.
        case, (known, packed) = (x.shape, torch.get_num_threads()), self.last
        if known != case:
            packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
            self.last = case, packed
        layer = packed, self.bias, *self.geometry
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise.default(x, *layer, *self.activation)
        # Into the shortcut itself, which nothing reads afterwards.
        return torch.ops.mkldnn._convolution_pointwise_.binary(shortcut, x, *layer, "add", 1.0, *self.activation)


def _has(*operators: str) -> bool:
    """Any release of torch may drop a private operator."""
    try:
        attrgetter(*operators)(torch.ops)
    except AttributeError:
        return False
    return torch.backends.mkldnn.is_available()


def has_int8() -> bool:
    return cpu_has_int8() and _has("onednn.qlinear_prepack", "onednn.qlinear_pointwise.default")


def lower(model: nn.Module) -> None:
    """In place. A layer whose operators or type this torch lacks stays on the public ones."""
    bf16 = _has("mkldnn._is_mkldnn_bf16_supported") and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    types = (torch.float32, torch.bfloat16) if bf16 else (torch.float32,)
    linear = _has("mkldnn._reorder_linear_weight", "mkldnn._linear_pointwise.default")
    convolution = _has(
        "mkldnn._reorder_convolution_weight", "mkldnn._convolution_pointwise", "mkldnn._convolution_pointwise_.binary"
    )
    for layer in model.modules():
        if isinstance(layer, InferenceLinear) and layer.dtype == torch.int8:
            layer.lower(Int8Linear(layer))
        elif isinstance(layer, InferenceLinear) and linear and layer.dtype in types:
            layer.lower(Linear(layer))
        elif isinstance(layer, InferenceConvolution) and convolution and layer.dtype in types:
            layer.lower(Convolution(layer))
