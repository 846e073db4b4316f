"""Linear layers for inference, on public operators: in a lower precision, with their activation."""

from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.nn.attention import Attention, Projections
from vmt.nn.feed_forward import FeedForward, QuickGELU
from vmt.nn.foreign import Foreign
from vmt.nn.stack import OutputNorm, Residual
from vmt.passes.rewrite import replace_modules

_ACTIVATION_FLOOR = -0.28  # the least value of SiLU; GELU and ReLU stay above it
_NARROWEST_INT8 = 256  # below this width, rescaling costs more than int8 gains over bf16


def linear_from(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(1, 1, bias is not None, device="meta")
    layer.out_features, layer.in_features = weight.shape
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


class Lowered:
    """A back end's way to compute one layer. It takes over the layer's weight, in any layout."""

    weight: Tensor
    __call__: Callable[..., Tensor]

    def unpack(self) -> Tensor:
        return self.weight.to_dense()


class InferenceLayer(nn.Module):
    """Multiplies in `dtype`, whatever the model is cast to. int8 takes a back end, and is fp32 without one."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, stored = dtype, torch.float32 if dtype == torch.int8 else dtype
        self.weight = nn.Parameter(weight if dtype == torch.int8 else weight.to(stored), requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias.to(stored), requires_grad=False)
        self.lowered: Lowered | None = None

    def lower(self, lowered: Lowered) -> None:
        del self.weight
        self.lowered = lowered

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to` and `float` call. A layer that leaves its back end's device goes back to public operators."""
        if self.lowered and fn(torch.empty(0, device=(here := self.lowered.weight.device))).device != here:
            self.weight, self.lowered = nn.Parameter(self.lowered.unpack(), requires_grad=False), None
        return super()._apply(lambda each: each.to(fn(each.new_empty(0)).device), recurse)


class InferenceLinear(InferenceLayer):
    """Gives `out_dtype`, after any `activation`. Inputs that stay above a `floor` round more finely to int8."""

    floor: float | None = None

    def __init__(
        self, linear: nn.Linear, dtype: torch.dtype, out_dtype: torch.dtype, activation: nn.Module | None = None
    ) -> None:
        super().__init__(linear.weight, linear.bias, dtype)
        self.out_features, self.activation = len(linear.weight), activation
        self.out_dtype = torch.float32 if out_dtype == torch.int8 else out_dtype

    def forward(self, x: Tensor) -> Tensor:
        if self.lowered:
            return (self.lowered(x) if x.numel() else x.new_empty(*x.shape[:-1], self.out_features)).to(self.out_dtype)
        weight = self.weight.float() if self.dtype == torch.int8 else self.weight
        y = F.linear(x.to(weight.dtype), weight, self.bias)
        return (y if self.activation is None else self.activation(y)).to(self.out_dtype)


def pack_blocks(model: nn.Module, dtype: torch.dtype, attention: torch.dtype) -> None:
    """Run the matmuls of the residuals' branches in `dtype`, and attention itself in its own type."""

    def pack(module: nn.Module) -> nn.Module | None:
        if isinstance(module, FeedForward) and isinstance(module.up, nn.Linear):
            _unfold_quick_gelu(module)
            plain = module.gated is None and module.inner_norm is None
            bounded = plain and isinstance(module.activation, nn.GELU | nn.SiLU | nn.ReLU)
            if bounded and isinstance(module.down, nn.Linear):
                module.down = InferenceLinear(module.down, dtype, dtype)
                module.down.floor = _ACTIVATION_FLOOR
            module.up = InferenceLinear(module.up, dtype, dtype, module.activation)
            module.activation = nn.Identity()
        output = attention if module in projections else dtype if module in known else torch.float32
        return InferenceLinear(module, dtype, output) if isinstance(module, nn.Linear) else None

    # Any other mixer gets fp32 back, as it may compute with fp32 weights of its own.
    known = {layer for each in model.modules() if isinstance(each, Attention | FeedForward) for layer in each.modules()}
    projections = {layer for each in known if isinstance(each, Projections) for layer in each.children()}
    for residual in list(model.modules()):
        if isinstance(residual, Residual):
            norm = residual.gate if isinstance(residual.gate, OutputNorm) else residual.norm
            narrow = next(norm.parameters()).numel() < _NARROWEST_INT8
            if not (dtype == torch.int8 and attention == torch.bfloat16 and narrow):
                pack(residual.branch)
                replace_modules(residual.branch, pack)


def pack_linears(model: nn.Module, dtype: torch.dtype) -> None:
    """Run all matmuls that are not yet packed in `dtype`. The residual stream, norms and heads stay in fp32."""
    pack_blocks(model, dtype, dtype)

    # What a model holds directly is a head: it sees few rows, and its rounding decides the answer.
    heads = {*model.children(), *(each for name, each in model.named_modules() if name.startswith("head"))}

    def outside(module: nn.Module) -> nn.Module | None:
        if not isinstance(module, nn.Linear):
            return None
        return InferenceLinear(module, torch.float32 if module in heads else dtype, torch.float32)

    replace_modules(model, outside)


def _unfold_quick_gelu(mlp: FeedForward) -> None:
    """QuickGELU is SiLU between two scalings, which the weights on either side can absorb."""
    plain = isinstance(mlp.activation, QuickGELU) and mlp.inner_norm is None
    if plain and isinstance(mlp.up, nn.Linear) and isinstance(mlp.down, nn.Linear):
        scale, bias = QuickGELU.SCALE, mlp.up.bias
        mlp.up = linear_from(mlp.up.weight * scale, None if bias is None else bias * scale)
        mlp.down = linear_from(mlp.down.weight / scale, mlp.down.bias)
        mlp.activation = nn.SiLU()


def is_packed(model: nn.Module) -> bool:
    return any(
        isinstance(module, InferenceLayer) or (isinstance(module, Foreign) and module.dtype)
        for module in model.modules()
    )
