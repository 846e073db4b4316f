"""Tensors from files into models. Only safetensors is read, so nothing is ever unpickled."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vmt.base.errors import VmtError, require, some
from vmt.models.base import Config, Model

Tensors = dict[str, Tensor]


def read_tensors(path: Path) -> Tensors:
    """The file is mapped, so a tensor that is never used is never read."""
    try:
        return load_file(path)
    except SafetensorError as error:
        raise VmtError(f"{path} is damaged ({error}); restore it or, if it was downloaded, delete it") from None


class _SkipInit(TorchFunctionMode):
    """Even on the meta device, drawing random weights imports a second's worth of torch."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def skeleton(config: Config) -> Model:
    """A model with shapes but no values."""
    with torch.device("meta"), _SkipInit():
        return config.build()


def assemble(config: Config, tensors: Mapping[str, Tensor], origin: object) -> Model:
    """The model of `config` holding exactly `tensors`, in fp32 and eval mode."""
    model = skeleton(config)
    wanted = model.state_dict()
    require(not (missing := wanted.keys() - tensors.keys()), f"{origin} lacks the weights {some(sorted(missing))}")
    require(not (extra := tensors.keys() - wanted.keys()), f"{origin} has unused weights: {some(sorted(extra))}")
    for name, slot in wanted.items():
        found, shape = tuple(tensors[name].shape), tuple(slot.shape)
        require(found == shape, f"{origin}: {name} has the shape {found}, where its config gives {shape}")
    model.load_state_dict({name: tensors[name].to(slot.dtype) for name, slot in wanted.items()}, assign=True)
    return model.eval()
