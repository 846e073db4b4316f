"""Recording attention weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.kernels import Fused, Kernel, Plain
from vmt.nn.windows import Windowed
from vmt.ops.positions import Grid
from vmt.passes.rewrite import twin


@dataclass(frozen=True)
class Record:
    weights: Tensor
    """(batch, heads, queries, keys). Windows count as batch."""
    grid: Grid | None
    """Of the whole picture, if the keys lie on one."""


def record_attention[M: nn.Module](model: M, run: Callable[[M], Tensor], explain: bool = False) -> dict[str, Record]:
    """What each attention does during `run`, by its module's name, in order.

    With `explain`, `run` gives a number, and each weight is scaled by how much it raises that number
    (Chefer et al. 2021).
    """
    records: dict[str, Record] = {}
    whole_grids: list[Grid] = []

    class Recorder(nn.Module):
        """Any kernel gives its weights when its values are the identity."""

        def __init__(self, kernel: Kernel, name: str) -> None:
            super().__init__()
            self.kernel, self.name = Plain(kernel.scale) if type(kernel) is Fused else kernel, name

        def forward(self, query: Tensor, key: Tensor, value: Tensor, ctx: Context) -> Tensor:
            identity = torch.eye(key.shape[2]).to(value).expand(*key.shape[:2], -1, -1)
            weights = self.kernel(query, key, identity, ctx).requires_grad_(explain)
            records[self.name] = Record(weights, whole_grids.pop() if whole_grids else ctx.grid)
            return weights @ value

    def note_grid(module: nn.Module, inputs: Any) -> None:
        whole_grids.append(inputs[1].grid)

    model = twin(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, Windowed):
            module.register_forward_pre_hook(note_grid)
        elif isinstance(module, Kernel):
            model.set_submodule(name, Recorder(module, name.removesuffix(".kernel")))
    with torch.set_grad_enabled(explain):
        result = run(model.eval())
    if not explain:
        return records
    grads = torch.autograd.grad(result, [record.weights for record in records.values()])
    return {
        name: Record((record.weights.detach() * grad).clamp(min=0), record.grid)
        for (name, record), grad in zip(records.items(), grads, strict=True)
    }
