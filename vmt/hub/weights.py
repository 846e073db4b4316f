"""Tensors from files into models. Only safetensors is read, so nothing is ever unpickled."""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vmt.base.errors import VmtError, require, some
from vmt.base.files import remembered, state_of
from vmt.models.base import Config, Model
from vmt.ops.int8 import round_rows
from vmt.passes.lora import make_room_for_adapters
from vmt.passes.stored import keep_stored_types

Tensors = dict[str, Tensor]
_SCALES, _CHECKSUM = ":scales", "vmt_crc32"


def write_tensors(tensors: Tensors, path: Path, metadata: dict[str, str] | None = None) -> None:
    """By default with a checksum. Only one entry, as safetensors writes several in a random order."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    firsts = {tensor.data_ptr(): name for name, tensor in reversed(tensors.items())}
    # safetensors refuses a tensor under two names, as a network of timm's has where its blocks share a layer.
    tensors = {name: it if firsts[it.data_ptr()] == name else it.clone() for name, it in tensors.items()}
    path.touch()
    usual = path.stat().st_mode
    try:
        save_file(tensors, path, metadata or {_CHECKSUM: _checksum(tensors)})
    except SafetensorError as error:
        raise VmtError(f"cannot write the weights in {path.parent}: {error}") from None
    path.chmod(usual)  # safetensors makes its files private


def has_checksum(path: Path) -> bool:
    """Only vmt's own files have one."""
    with safe_open(path, "pt") as file:
        return _CHECKSUM in (file.metadata() or {})


def read_tensors(path: Path) -> Tensors:
    """The file is mapped, so a tensor that is never used is never read, but for checking a new file once."""

    def damaged(cause: object) -> str:
        return f"{path} is damaged ({cause}); restore it or, if it was downloaded, delete it"

    try:
        with safe_open(path, "pt") as file:
            tensors, stated = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise VmtError(damaged(error)) from None
    if _CHECKSUM in stated:
        found = remembered("checksums", state_of(path.resolve()), lambda: _checksum(tensors))
        require(found == stated[_CHECKSUM], damaged("its numbers are not those that were saved"))
    return tensors


def _checksum(tensors: Tensors) -> str:
    total = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            total = zlib.crc32(tensors[name].view(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def round_tensors(tensors: Mapping[str, Tensor]) -> Tensors:
    """Large matrices as int8, each with its rows' scales under a name of its own. The rest is copied."""
    rounded = {}
    for name, tensor in tensors.items():
        if tensor.ndim == 2 and min(tensor.shape) >= 32 and name.endswith("weight"):
            rounded[name], rounded[name + _SCALES] = round_rows(tensor.float().cpu().contiguous())
        else:
            rounded[name] = tensor.to("cpu", copy=True)
    return rounded


def unround_tensors(tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        name: tensor * tensors[name + _SCALES] if name + _SCALES in tensors else tensor
        for name, tensor in tensors.items()
        if not name.endswith(_SCALES)
    }


class _SkipInit(TorchFunctionMode):
    """Memory that is never written costs nothing."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, torch.nn.Parameter) or func.__name__ != "constant_":  # a buffer may need its value
                return tensor
        return func(*args, **kwargs)


def skeleton(config: Config) -> Model:
    """A model whose weights have no values yet. What its modules work out for themselves, they have."""
    with torch.random.fork_rng([]), _SkipInit():
        return config.build()


def assemble(config: Config, tensors: Mapping[str, Tensor], origin: object) -> Model:
    """The model of `config` holding exactly `tensors`, in eval mode and, unless it is large, in fp32."""
    return filled(skeleton(config), tensors, origin)


def filled(model: Model, tensors: Mapping[str, Tensor], origin: object) -> Model:
    """The same, for a skeleton that is already built."""
    make_room_for_adapters(model, tensors)
    wanted = model.state_dict()
    require(not (missing := wanted.keys() - tensors.keys()), f"{origin} lacks the weights {some(sorted(missing))}")
    require(not (extra := tensors.keys() - wanted.keys()), f"{origin} has unused weights: {some(sorted(extra))}")
    for name, slot in wanted.items():
        found, shape = tuple(tensors[name].shape), tuple(slot.shape)
        require(found == shape, f"{origin}: {name} has the shape {found}, where its config gives {shape}")
    kept = keep_stored_types(model, tensors)
    typed = {name: tensors[name] if name in kept else tensors[name].to(slot.dtype) for name, slot in wanted.items()}
    model.load_state_dict(typed, assign=True)
    return model.eval()
