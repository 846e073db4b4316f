"""A stand-in accelerator, `sim`, which computes real numbers on the CPU and keeps a GPU's rules.

    VMT_PLUGINS=tests/devices/sim_device.py vmt train vit_imagenet --device sim

Importing it changes torch for the rest of the process. `SIM` chooses what it stands for:

- `bf16` (the default) and `fp16` are CUDA cards, with streams, pinned memory and graphs. Autocast follows
  CUDA's lists. An asynchronous copy leaves rubbish until it is awaited, and a graph replays on the memory it recorded.
- `mps` is a Mac: fp32, no float64, no streams, no foreach helpers, and a fused AdamW that ignores `found_inf`.

All refuse to mix devices. `waits` lists each place where a real host would have waited for its device, and
`slow_attention` each where a GPU would have had to use its unfused attention kernel.
"""

import os
import re
import sys
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _foreach_utils, backend_registration

KIND = os.environ.get("SIM", "bf16")
MAC = KIND == "mps"
HALF_TYPES = {"bf16": [torch.bfloat16, torch.float16], "fp16": [torch.float16], "mps": []}[KIND]
Key = torch._C.DispatchKey
waits, slow_attention, replays = [], [], []


class _PerThread(threading.local):
    stream = graph = None


here = _PerThread()


def _caller():
    """The innermost line of the product."""
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(("vmt.", "recipes.")):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_name}:{frame.f_lineno}" if frame else "elsewhere"


def _wait(cause):
    if here.graph is not None:
        raise RuntimeError(f"{cause} is not permitted while a graph is being captured")
    waits.append(f"{_caller()} ({cause})")


# Memory. A tensor on `sim` borrows the bytes of one on the host.


def _is_sim(tensor):
    return tensor.device.type == "sim"


def _lend(host, into=None):
    if MAC and host.dtype == torch.float64:
        raise TypeError("MPS has no float64")
    owner = host.untyped_storage()
    borrowed = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), torch.device("sim", 0), owner.nbytes())
    borrowed.owner = owner
    into = torch._C._acc.create_empty_tensor((0,), host.dtype) if into is None else into
    layout = host.storage_offset(), host.shape, host.stride()
    torch.ops.aten.set_.source_Storage_storage_offset._op_dk(Key.CPU, into, borrowed, *layout)
    return into


def _host(tensor):
    if not _is_sim(tensor):
        return tensor
    owner = tensor.untyped_storage().owner
    return torch.empty(0, dtype=tensor.dtype).set_(owner, tensor.storage_offset(), tensor.shape, tensor.stride())


def _spoil(host):
    host.fill_(float("nan") if host.is_floating_point() else 1)


def _copy(source, target, non_blocking=False):
    crossing, stream = _is_sim(source) != _is_sim(target), here.stream or Sim.default_stream
    pinned = MAC or (target if _is_sim(source) else source).is_pinned()
    if crossing and not (non_blocking and pinned):
        _wait("a copy to the host" if _is_sim(source) else "a blocking or unpinned upload")
    elif crossing and not MAC and (_is_sim(source) or here.stream):
        stream.unfinished.append((_host(target), _host(source).clone()))
        _spoil(_host(target))
        return target
    into, values = _host(target), _host(source)
    _execute(lambda: into.copy_(values), [into])
    return target


def _execute(work, changed):
    if here.graph is None:
        return work()
    here.graph.undo += [(each, each.clone()) for each in changed]
    here.graph.steps.append((work, result := work()))
    return result


# Operators. Each runs its CPU kernel on the borrowed bytes.

_READ_BACK = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave"}
_READ_BACK |= {"_unique2", "unique_dim", "unique_consecutive"}
_INDEXING = {"index", "_index_put_impl_"}
_MATMULS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
_NUMBERS_ONLY_BY_NAME = ("remainder", "fmod", "bitwise_")  # their tensor overloads refuse an unwrapped number


def _check_devices(name, tensors, changed):
    """As on CUDA, a host tensor may take part only if it has no dimensions and is only read."""
    written, strict = set(map(id, changed)), name.startswith(("_fused_", "_amp_"))
    if any(not _is_sim(each) and (each.ndim or strict or id(each) in written) for each in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found sim:0 and cpu")


@contextmanager
def _drawing_from(generator):
    with _drawing:
        hosts = torch.get_rng_state()
        torch.set_rng_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)


_drawing = threading.Lock()


def _tensors(tree):
    """This and `_mapped` run several times for each operator, which is too often for torch's pytrees."""
    if isinstance(tree, list | tuple | dict):
        return [each for part in (tree.values() if isinstance(tree, dict) else tree) for each in _tensors(part)]
    return [tree] if isinstance(tree, Tensor) else []


def _mapped(change, tree):
    if isinstance(tree, dict):
        return {name: _mapped(change, part) for name, part in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)([_mapped(change, part) for part in tree])
    return change(tree) if isinstance(tree, Tensor) else tree


def _summing_in_fp32(op):
    """As tensor cores do. A CPU without half precision would also take many times as long."""

    def run(*args, **kwargs):
        if (types := {each.dtype for each in _tensors(args)}) not in ({torch.bfloat16}, {torch.float16}):
            return op(*args, **kwargs)
        result = op(*_mapped(Tensor.float, args), **kwargs)
        return _mapped(lambda each: each.to(*types), result)

    return run


def _kernel(op):
    name = op._schema.name.removeprefix("aten::")
    outputs = [(at, it.name) for at, it in enumerate(op._schema.arguments) if it.alias_info and it.alias_info.is_write]
    on_cpu = op.overloadpacket if name.startswith(_NUMBERS_ONLY_BY_NAME) else op
    on_cpu = _summing_in_fp32(op) if name in _MATMULS and not outputs else on_cpu
    random = torch.Tag.nondeterministic_seeded in op.tags

    def run(*args, **kwargs):
        changed = _tensors([args[at] if at < len(args) else kwargs.get(key) for at, key in outputs])
        operands = _tensors((args[0], args[2:]) if name in _INDEXING else (args, kwargs))
        _check_devices(name, operands, changed)
        if name in _READ_BACK:
            _wait(name)
        for index in _tensors(args[1]) if name in _INDEXING else ():
            if index.dtype == torch.bool or not _is_sim(index):
                _wait("a mask or a host tensor as an index")
        if name.startswith("_fused_adam"):
            _check_layouts(args[:4])
            kwargs |= {"found_inf": None} if MAC else {}
        hosts = {id(each): _host(each) for each in _tensors((args, kwargs))}
        args, kwargs = _mapped(lambda each: hosts[id(each)], (args, kwargs))
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")

        def work():
            with torch._C._DisableAutocast():
                if not random:
                    return on_cpu(*args, **kwargs)
                with _drawing_from(Sim.generator):
                    return on_cpu(*args, **kwargs)

        result = _execute(work, [hosts[id(each)] for each in changed])
        for each in changed:  # an `out` may have been resized
            if (hosts[id(each)].data_ptr(), hosts[id(each)].shape) != (each.data_ptr(), each.shape):
                _lend(hosts[id(each)], each)
        given = {id(hosts[id(each)]): each for each in changed}
        return _mapped(lambda each: given[id(each)] if id(each) in given else _lend(each), result)

    return run


def _check_layouts(columns):
    for row in zip(*columns, strict=True):
        if len({tuple(step for step, size in zip(it.stride(), it.shape, strict=True) if size > 1) for it in row}) > 1:
            raise RuntimeError("a fused optimizer needs a weight, its gradient and its moments in one layout")


def _operator(qualified):
    name, _, overload = qualified.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def _register_operators(library):
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    undivided = ("convolution", "convolution_backward", "native_layer_norm", "native_group_norm")
    for qualified in torch._C._dispatch_get_all_op_names():
        space, _, name = qualified.partition("::")
        if space != "aten" or has(qualified, "CompositeImplicitAutograd"):
            continue
        if has(qualified, "CPU") or name in undivided:
            op = _operator(qualified)
            only_layout = op.is_view or name.startswith(("set_.source_", "is_set_to"))
            plain = lambda *args, op=op, **kwargs: op._op_dk(Key.CPU, *args, **kwargs)  # noqa: E731
            library.impl(op, plain if only_layout else _kernel(op), "PrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")


def _casting(op, policy):
    def is_cast(tensor):
        return _is_sim(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64

    def run(*args, **kwargs):
        mixed = policy == "PROMOTE" and any(it.dtype == torch.float32 for it in _tensors(args) if is_cast(it))
        dtype = torch.float32 if policy.startswith("FP32") or mixed else torch.get_autocast_dtype("sim")
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(Key.AutocastPrivateUse1)):
            args, kwargs = _mapped(lambda it: it.to(dtype) if is_cast(it) else it, (args, kwargs))
            return op(*args, **kwargs)

    return run


def _register_autocast(library, everything_else):
    """CUDA's lists are macros in a header that ships with torch."""
    header = Path(torch.__file__).with_name("include").joinpath("ATen", "autocast_mode.h").read_text()
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)((?:.*\\\n)*.*)", header))
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        for entry in re.findall(r"\s_\(([\w, ]+)\)", macros[policy]):
            op = _operator(entry.replace(", ", "."))
            library.impl(op, _casting(op, policy), "AutocastPrivateUse1")
    if not torch._C._dispatch_has_backend_fallback(Key.AutocastPrivateUse1):
        everything_else.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


# `torch.sim`, with the part of `torch.cuda`'s interface that vmt uses.


class Stream:
    def __init__(self, device=None):
        self.unfinished = []

    @torch.inference_mode()
    def _finish(self, copies):
        for target, values in copies:
            target.copy_(values)
        done = set(map(id, copies))
        self.unfinished = [each for each in self.unfinished if id(each) not in done]

    def wait_stream(self, other):
        other._finish([each for each in other.unfinished if not each[0].is_pinned()])

    def record_event(self):
        before = list(self.unfinished)
        return SimpleNamespace(synchronize=lambda: (_wait("an event"), self._finish(before)))


class Graph:
    """Capturing runs nothing, so all that it changes is put back."""

    def capture_begin(self, capture_error_mode="global"):
        if here.stream is None:
            raise RuntimeError("graphs must be captured on a side stream")
        self.steps, self.undo, self.draws, here.graph = [], [], Sim.generator.get_state(), self

    def capture_end(self):
        here.graph = None
        Sim.generator.set_state(self.draws)
        for tensor, before in reversed(self.undo):
            if tensor.shape == before.shape:
                tensor.copy_(before)

    def replay(self):
        replays.append(len(self.steps))
        for work, recorded in self.steps:
            for old, new in zip(_tensors(recorded), _tensors(work()), strict=True):
                old.copy_(new)


class Sim(backend_registration._DummyBackendModule):
    generator, default_stream = torch.Generator(), Stream()

    def get_amp_supported_dtype(self):
        return HALF_TYPES

    def manual_seed(self, seed):
        self.generator.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)

    def device(self, index):
        return nullcontext()

    def synchronize(self, device=None):
        _wait("synchronize")


class Card(Sim):
    Stream, CUDAGraph = Stream, Graph

    @contextmanager
    def stream(self, stream):
        before, here.stream = here.stream, stream
        try:
            yield
        finally:
            here.stream = before

    def current_stream(self, device=None):
        return here.stream or self.default_stream

    def get_device_properties(self, device=None):
        return SimpleNamespace(name=f"stand-in ({KIND})", total_memory=8 << 30)


def _patch_torch():
    """What a back end in C++ would bring, and a Python one cannot register."""
    empty, attention = torch.empty, F.scaled_dot_product_attention
    pickled, copied = Tensor.__reduce_ex__, Tensor.__deepcopy__

    def pinned(tensor):
        tensor.untyped_storage().pinned = True
        return tensor

    def attend(query, key, value, attn_mask=None, *args, **kwargs):
        given = _tensors((query, key, value, attn_mask))
        if _is_sim(query) and any(each.stride(-1) != 1 and each.shape[-1] > 1 for each in given):
            slow_attention.append(_caller())
        return attention(query, key, value, attn_mask, *args, **kwargs)

    def deep_copy(tensor, memo):
        return memo.setdefault(id(tensor), tensor.detach().clone()) if _is_sim(tensor) else copied(tensor, memo)

    torch.empty = lambda *args, pin_memory=False, **kwargs: (pinned if pin_memory else _same)(empty(*args, **kwargs))
    F.scaled_dot_product_attention = attend
    Tensor.is_pinned = lambda tensor: hasattr(tensor.untyped_storage(), "pinned")
    Tensor.pin_memory = lambda tensor: tensor if tensor.is_pinned() else pinned(tensor.clone())
    Tensor.record_stream = lambda tensor, stream: None
    Tensor.__reduce_ex__ = lambda tensor, protocol: pickled(tensor.cpu(), protocol)
    Tensor.__deepcopy__ = deep_copy
    torch.autograd.set_multithreading_enabled(False)  # the engine has no threads for such a back end
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that a weight that moves stays the same object
    if MAC:
        _foreach_utils._get_foreach_kernels_supported_devices = lambda: ["cuda"]


def _same(tensor):
    return tensor


backend_registration._setup_privateuseone_for_python_backend("sim", Sim() if MAC else Card())
_libraries = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_register_operators(_libraries[0])
_register_autocast(*_libraries)
_patch_torch()
