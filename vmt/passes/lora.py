"""LoRA (Hu et al. 2021): the weights stay as they are, and a product of two thin matrices is added."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vmt.base.errors import require
from vmt.models.base import Model
from vmt.nn.stack import Block
from vmt.passes.linear import linear_from
from vmt.passes.rewrite import replace_modules
from vmt.passes.stored import StoredLinear

_PLAIN = (nn.Linear, StoredLinear)


class LoRALinear(StoredLinear):
    """Keeps the layer's own names for `weight` and `bias`."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__(1, 1, device="meta")
        self.out_features, self.in_features = linear.weight.shape
        self.weight, self.bias = linear.weight, linear.bias
        down = torch.randn(rank, self.in_features) / self.in_features**0.5
        self.lora_down = nn.Parameter(down.to(self.weight.device))
        self.lora_up = nn.Parameter(self.lora_down.new_zeros(self.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + F.linear(F.linear(x, self.lora_down), self.lora_up)

    def merged(self) -> nn.Linear:
        with torch.no_grad():
            layer = linear_from(self.weight + self.lora_up @ self.lora_down, self.bias)
        return layer.requires_grad_(self.lora_up.requires_grad)


def add_adapters(model: Model, rank: int = 4) -> None:
    """Add a LoRA adapter of this rank to each linear layer of the blocks that are not frozen, in place.

    Afterwards, only the adapters and the head train.
    """
    require(rank > 0, f"an adapter's rank must be positive, not {rank}")
    require(adapter_rank(model) in (0, rank), f"this model has adapters of rank {adapter_rank(model)}, not {rank}")

    def adapted(layer: nn.Module) -> nn.Module | None:
        return LoRALinear(layer, rank) if isinstance(layer, nn.Linear) and type(layer) in _PLAIN else None

    blocks = [block for block in model.modules() if isinstance(block, Block)]
    require(blocks, f"LoRA adapts Transformer blocks of vmt's core, and this {model.config.family} model has none")
    for block in blocks:
        if any(each.requires_grad for each in block.parameters()):
            replace_modules(block, adapted)
    for name, parameter in model.named_parameters():
        parameter.requires_grad &= ".lora_" in name or name.startswith("head")


def make_room_for_adapters(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give `model` the adapters that these weights of it have."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and f"{name}.lora_down" in tensors:
            model.set_submodule(name, LoRALinear(layer, len(tensors[f"{name}.lora_down"])))


def adapter_rank(model: nn.Module) -> int:
    """The LoRA rank, or 0 without adapters."""
    return next((len(layer.lora_down) for layer in model.modules() if isinstance(layer, LoRALinear)), 0)


def merge_adapters(model: nn.Module) -> None:
    """Merge the LoRA adapters into the weights, in place, leaving an ordinary model that needs no base."""
    replace_modules(model, lambda layer: layer.merged() if isinstance(layer, LoRALinear) else None)
