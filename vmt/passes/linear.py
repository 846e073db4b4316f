"""Linear layers for inference: packed for the CPU, in a lower precision, with their activation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.hardware import cpu_has
from vmt.nn.feed_forward import FeedForward, QuickGELU
from vmt.nn.stack import Residual
from vmt.passes.rewrite import replace_modules

_HALF_RANGE = torch.tensor(128.5)  # the half makes truncation round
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
        self.dtype, self.out_dtype, self.activation = dtype, out_dtype, activation
        self.packed = linear.weight.is_cpu and _onednn_has(dtype)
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
    """For a CPU: weights with a scale for each output, and inputs with a scale for each token."""

    def __init__(self, linear: nn.Linear, out_dtype: torch.dtype, activation: nn.Module | None = None) -> None:
        nn.Module.__init__(self)
        self.out_dtype, self.activation = out_dtype, activation
        levels = 127 if cpu_has("avx512_vnni") else 63  # without VNNI, sums of two products saturate
        self.scales = linear.weight.abs().amax(1).clamp(min=1e-12) / levels
        whole = (linear.weight / self.scales[:, None]).round_()
        self.weight = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.zeros = torch.zeros(len(whole), dtype=torch.long)
        self.unshift = -128 * whole.sum(1) * self.scales  # quicker as a bias than as oneDNN's zero point
        self.bias = torch.zeros(len(whole)) if linear.bias is None else linear.bias.detach().clone()

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        largest = x.abs().amax(-1, keepdim=True).add_(1e-20)
        unsigned = torch.addcdiv(_HALF_RANGE, x, largest, value=127).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 0, self.weight, self.scales, self.zeros, self.unshift, 1.0, 0, torch.float32, "none", [], ""
        )
        y = torch.addcmul(self.bias, y, largest, value=1 / 127, out=y)
        return (y if self.activation is None else self.activation(y)).to(self.out_dtype)


def inference_linear(
    linear: nn.Linear, dtype: torch.dtype, out_dtype: torch.dtype, activation: nn.Module | None = None
) -> InferenceLinear:
    if dtype == torch.int8:
        return Int8Linear(linear, torch.float32, activation)
    return InferenceLinear(linear, dtype, out_dtype, activation)


def _onednn_has(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _onednn_name(activation: nn.Module | None) -> tuple[str, str] | None:
    if isinstance(activation, nn.GELU):
        return "gelu", activation.approximate
    names: dict[type, tuple[str, str]] = {nn.ReLU: ("relu", ""), nn.SiLU: ("swish", "")}
    return names.get(type(activation))


def pack_linears(model: nn.Module, dtype: torch.dtype) -> None:
    """Run the blocks' products in `dtype`. The residual stream, norms and heads stay in fp32."""

    def in_branch(module: nn.Module) -> nn.Module | None:
        if isinstance(module, FeedForward) and isinstance(module.up, nn.Linear):
            _unfold_quick_gelu(module)
            module.up = inference_linear(module.up, dtype, dtype, module.activation)
            module.activation = nn.Identity()
        return inference_linear(module, dtype, dtype) if isinstance(module, nn.Linear) else None

    for module in list(model.modules()):
        if isinstance(module, Residual):
            in_branch(module.branch)
            replace_modules(module.branch, in_branch)

    def outside(module: nn.Module) -> nn.Module | None:
        if not isinstance(module, nn.Linear):
            return None
        # What a model holds directly is a head: it sees one row a sample, and its rounding decides the label.
        head = any(module is child for child in model.children())
        return inference_linear(module, torch.float32 if head else dtype, torch.float32)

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
