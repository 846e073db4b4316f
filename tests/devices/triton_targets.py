"""Compiles each Triton kernel for a GPU that need not be here, through the calls that launch it.

python -m tests.devices.triton_targets 90
"""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import vmt
from tests.devices.kernel_cases import CASES, with_kernels

SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}  # the most that one program may use


def launch_all(dtype):
    for case in CASES.values():
        model, x, ctx = case()
        model = with_kernels(model, dtype)
        with torch.autocast("cpu", dtype, model.training), torch.set_grad_enabled(model.training):
            y = model(x, ctx)
        if model.training:
            y.sum().backward()


def main(capability):
    root = Path(vmt.__file__).parent
    files = (each.relative_to(root.parent) for each in root.rglob("*.py") if "@triton.jit" in each.read_text())
    modules = [importlib.import_module(".".join(each.with_suffix("").parts)) for each in files]
    target, built, launch = GPUTarget("cuda", capability, 32), [], triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=lambda _: 0)
    )
    triton.JITFunction.run = lambda *args, **kwargs: built.append(launch(*args, **kwargs | {"warmup": True}))
    launch_all(torch.float16 if capability == 89 else torch.bfloat16)
    for kernel in built:
        assert f".target sm_{capability}" in kernel.asm["ptx"] and kernel.asm["cubin"]
        assert kernel.metadata.shared <= SHARED_MEMORY[capability]
    jitted = {key for it in modules for key, each in vars(it).items() if isinstance(each, triton.JITFunction)}
    reached = {key for key in jitted for it in built if key == it.name or f"{key}(" in it.src.fn.src}
    assert jitted and jitted == reached, f"never compiled: {jitted - reached}"


if __name__ == "__main__":
    main(int(sys.argv[1]))
