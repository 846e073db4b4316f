"""Linear layers for inference: packed for the CPU, in a lower precision, with their activation."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.hardware import cpu_has, onednn_has
from vmt.nn.attention import Projections
from vmt.nn.feed_forward import FeedForward, QuickGELU
from vmt.nn.stack import Residual
from vmt.ops.int8 import round_rows, to_bytes, zero_point
from vmt.passes.rewrite import replace_modules

_ACTIVATION_FLOOR = -0.28  # the least value of SiLU; GELU and ReLU stay above it
_NARROWEST_INT8 = 256  # below this width, rescaling costs more than int8 gains over bf16
_TYPICAL_ROWS = 512  # oneDNN picks the packed layout from this


def linear_from(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(1, 1, bias is not None, device="meta")
    layer.out_features, layer.in_features = weight.shape
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


class InferenceLinear(nn.Module):
    """Multiplies in `dtype`, and gives `out_dtype`. It holds its own copy of the weights."""

    def __init__(
        self, linear: nn.Linear, dtype: torch.dtype, out_dtype: torch.dtype, activation: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.dtype, self.out_dtype = dtype, out_dtype
        self.activation: Callable[[Tensor], Tensor] | None = activation
        self.packed = linear.weight.is_cpu and onednn_has(dtype)
        self.fused: tuple[str, list[float], str] = ("none", [], "")
        weight = linear.weight.detach().to(dtype, copy=not self.packed)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype, copy=True)
        if self.packed:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
            if fused := _onednn_name(activation):
                self.fused, self.activation = (fused[0], [], fused[1]), None
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.packed and x.numel():
            y = torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, *self.fused)
        else:
            y = F.linear(x, self.weight.to_dense(), self.bias)
        return (y if self.activation is None else self.activation(y)).to(self.out_dtype)


class Int8Linear(InferenceLinear):
    """For a CPU: weights with a scale for each output, and inputs with a scale for each token.

    Scales found as the input comes need no calibration, and clip nothing. See `to_bytes` for `floor`.
    """

    def __init__(
        self, linear: nn.Linear, out_dtype: torch.dtype, activation: nn.Module | None = None, floor: float | None = None
    ) -> None:
        nn.Module.__init__(self)
        self.out_dtype, self.activation, self.floor = out_dtype, _in_place(activation), floor
        levels = 127 if cpu_has("avx512_vnni") else 63  # without VNNI, sums of two products saturate
        whole, scales = round_rows(linear.weight.detach(), levels)
        self.weight, self.scales = torch.ops.onednn.qlinear_prepack(whole, None), scales[:, 0]
        self.zeros = torch.zeros(len(whole), dtype=torch.long)
        # Quicker as a bias than as oneDNN's zero point.
        self.unshift = -zero_point(floor) * whole.sum(1, dtype=torch.int32) * self.scales
        self.bias = torch.zeros(len(whole)) if linear.bias is None else linear.bias.detach().clone()

    def forward(self, x: Tensor) -> Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], len(self.bias), dtype=self.out_dtype)
        unsigned, scales = to_bytes(x.detach().float(), self.floor)
        y = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 0, self.weight, self.scales, self.zeros, self.unshift, 1.0, 0, torch.float32, "none", [], ""
        )
        y = torch.addcmul(self.bias, y, scales, out=y)
        return (y if self.activation is None else self.activation(y)).to(self.out_dtype)


def _in_place(activation: nn.Module | None) -> Callable[[Tensor], Tensor] | None:
    if isinstance(activation, nn.GELU):  # the tanh kind is slower, and differs by far less than int8 does
        return torch.ops.aten.gelu_.default
    return nn.SiLU(inplace=True) if isinstance(activation, nn.SiLU) else activation


def inference_linear(
    linear: nn.Linear, dtype: torch.dtype, out_dtype: torch.dtype, activation: nn.Module | None = None
) -> InferenceLinear:
    if dtype == torch.int8:
        return Int8Linear(linear, torch.float32 if out_dtype == dtype else out_dtype, activation)
    return InferenceLinear(linear, dtype, out_dtype, activation)


def _onednn_name(activation: nn.Module | None) -> tuple[str, str] | None:
    if isinstance(activation, nn.GELU):
        return "gelu", activation.approximate
    names: dict[type, tuple[str, str]] = {nn.ReLU: ("relu", ""), nn.SiLU: ("swish", "")}
    return names.get(type(activation))


def pack_blocks(model: nn.Module, dtype: torch.dtype, attention: torch.dtype) -> None:
    """Run the products of the residuals' branches in `dtype`, and attention itself in its own type."""

    def pack(module: nn.Module) -> nn.Module | None:
        if isinstance(module, FeedForward) and isinstance(module.up, nn.Linear):
            _unfold_quick_gelu(module)
            bounded = module.gated is None and isinstance(module.activation, nn.GELU | nn.SiLU | nn.ReLU)
            if dtype == torch.int8 and bounded and isinstance(module.down, nn.Linear):
                module.down = Int8Linear(module.down, torch.float32, floor=_ACTIVATION_FLOOR)
            module.up = inference_linear(module.up, dtype, dtype, module.activation)
            module.activation = nn.Identity()
        output = attention if module in projections else dtype
        return inference_linear(module, dtype, output) if isinstance(module, nn.Linear) else None

    projections = {layer for each in model.modules() if isinstance(each, Projections) for layer in each.children()}
    for residual in list(model.modules()):
        if isinstance(residual, Residual):
            narrow = next(residual.norm.parameters()).numel() < _NARROWEST_INT8
            if not (dtype == torch.int8 and attention == torch.bfloat16 and narrow):
                pack(residual.branch)
                replace_modules(residual.branch, pack)


def pack_linears(model: nn.Module, dtype: torch.dtype) -> None:
    """Run all products that are not yet packed in `dtype`. The residual stream, norms and heads stay in fp32."""
    pack_blocks(model, dtype, dtype)

    # What a model holds directly is a head: it sees few rows, and its rounding decides the answer.
    heads = {*model.children(), *(each for name, each in model.named_modules() if name.startswith("head"))}

    def outside(module: nn.Module) -> nn.Module | None:
        if not isinstance(module, nn.Linear):
            return None
        return inference_linear(module, torch.float32 if module in heads else dtype, torch.float32)

    replace_modules(model, outside)


def _unfold_quick_gelu(mlp: FeedForward) -> None:
    """QuickGELU is SiLU between two scalings, which the weights on either side can absorb."""
    if isinstance(mlp.activation, QuickGELU) and isinstance(mlp.up, nn.Linear) and isinstance(mlp.down, nn.Linear):
        slope, bias = QuickGELU.SLOPE, mlp.up.bias
        mlp.up = linear_from(mlp.up.weight * slope, None if bias is None else bias * slope)
        mlp.down = linear_from(mlp.down.weight / slope, mlp.down.bias)
        mlp.activation = nn.SiLU()


def is_packed(model: nn.Module) -> bool:
    return any(isinstance(module, InferenceLinear) for module in model.modules())
