"""`optimize`: the passes that make each mode."""

from typing import Literal, TypeVar

import torch
from torch import Tensor

from vmt.base.errors import choose, require
from vmt.base.hardware import cpu_has_int8, pick_device, pick_precision
from vmt.models.base import Model
from vmt.models.text import Writer
from vmt.passes.fuse import fold_layer_scale, fuse_projections
from vmt.passes.linear import is_packed, pack_linears
from vmt.passes.readout import pack_readouts
from vmt.passes.rewrite import twin

M = TypeVar("M", bound=Model)
Mode = Literal["exact", "balanced", "fastest"]


def precision_of(mode: str, device: torch.device, allow_fp16: bool = True) -> torch.dtype:
    lower = choose("mode", mode, {"exact": False, "balanced": True, "fastest": True})
    return pick_precision(device, allow_fp16) if lower else torch.float32


@torch.no_grad()
def optimize(
    model: M, mode: Mode = "balanced", calibration: Tensor | None = None, device: str | torch.device | None = None
) -> M:
    """A faster model with the same methods, for inference only. `model` is unchanged.

    It runs on `device`, by default where `model` is. No mode needs `calibration` today.
    """
    require(not is_packed(model), "this model is optimized already; give the one that it came from")
    target = model.device if device is None else pick_device(device)
    dtype = precision_of(mode, target, allow_fp16=not model.overflows_fp16)
    # Decoding is bound by reading weights, which int8 halves.
    if mode == "fastest" and isinstance(model, Writer) and target.type == "cpu" and cpu_has_int8():
        dtype = torch.int8
    fast = twin(model).eval().to(target, torch.float32)
    fuse_projections(fast)
    fold_layer_scale(fast)
    pack_linears(fast, dtype)
    pack_readouts(fast, dtype)
    for parameter in fast.parameters():  # or training `model` further would change these few
        parameter.data = parameter.data.clone()
    return fast
