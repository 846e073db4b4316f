"""Recording attention weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.kernels import Fused, Plain
from vmt.nn.windows import Windowed
from vmt.ops.positions import Grid
from vmt.passes.rewrite import twin

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Record:
    weights: Tensor
    """(batch, heads, queries, keys). Windows count as batch."""
    grid: Grid | None
    """Of the whole picture, if the keys lie on one."""


def record_attention(model: M, run: Callable[[M], Tensor], explain: bool = False) -> dict[str, Record]:
    """What each dense attention does during `run`, by its module's name, in order.

    With `explain`, `run` gives a number, and each weight is scaled by how much it raises that number
    (Chefer et al. 2021).
    """
    records: dict[str, Record] = {}
    whole_grids: list[Grid] = []

    class Recorder(Plain):
        def __init__(self, scale: float, name: str) -> None:
            super().__init__(scale)
            self.name = name

        def weights(self, query: Tensor, key: Tensor, ctx: Context) -> Tensor:
            weights = super().weights(query, key, ctx.but(keep=None)).requires_grad_(explain)
            records[self.name] = Record(weights, whole_grids.pop() if whole_grids else ctx.grid)
            return ctx.kept(weights)

    def note_grid(module: nn.Module, inputs: Any) -> None:
        whole_grids.append(inputs[1].grid)

    model = twin(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, Windowed):
            module.register_forward_pre_hook(note_grid)
        elif isinstance(module, Fused | Plain):
            model.set_submodule(name, Recorder(module.scale, name.removesuffix(".kernel")))
    with torch.set_grad_enabled(explain):
        result = run(model.eval())
    if not explain:
        return records
    slopes = torch.autograd.grad(result, [record.weights for record in records.values()])
    return {
        name: Record((record.weights.detach() * slope).clamp(min=0), record.grid)
        for (name, record), slope in zip(records.items(), slopes, strict=True)
    }
