"""Attention maps."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from vmt.nn.context import Context
from vmt.nn.kernels import Fused, Plain
from vmt.passes.rewrite import twin

M = TypeVar("M", bound=nn.Module)


def record_attention(model: M, run: Callable[[M], object]) -> dict[str, Tensor]:
    """Each dense attention's weights (batch, heads, queries, keys) in `run`, by module name, in order."""
    maps: dict[str, Tensor] = {}

    class Recorder(Plain):
        def __init__(self, scale: float, name: str) -> None:
            super().__init__(scale)
            self.name = name

        def weights(self, query: Tensor, key: Tensor, ctx: Context) -> Tensor:
            maps[self.name] = super().weights(query, key, ctx.but(keep=None))
            return ctx.kept(maps[self.name])

    model = twin(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, Fused | Plain):
            model.set_submodule(name, Recorder(module.scale, name.removesuffix(".kernel")))
    with torch.inference_mode():
        run(model.eval())
    return maps
