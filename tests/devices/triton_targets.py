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

SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}  # the most that one program may use


def windows(dtype):
    from vmt.ops.window_kernel import window_attention

    heads, bias = torch.zeros(8, 3, 49, 32, dtype=dtype, requires_grad=True), torch.zeros(4, 3, 49, 49, dtype=dtype)
    window_attention(heads, heads, heads, bias, 0.1).sum().backward()


LAUNCHERS = {"vmt.ops.window_kernel": windows}


def main(capability):
    root = Path(vmt.__file__).parent
    files = (each.relative_to(root.parent) for each in root.rglob("*.py") if "@triton.jit" in each.read_text())
    assert {".".join(each.with_suffix("").parts) for each in files} == LAUNCHERS.keys()
    target, built, launch = GPUTarget("cuda", capability, 32), [], triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=lambda _: 0)
    )
    triton.JITFunction.run = lambda *args, **kwargs: built.append(launch(*args, **kwargs | {"warmup": True}))
    for name, launcher in LAUNCHERS.items():
        built.clear()
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            launcher(dtype)
        for kernel in built:
            assert f".target sm_{capability}" in kernel.asm["ptx"] and kernel.asm["cubin"]
            assert kernel.metadata.shared <= SHARED_MEMORY[capability]
        module = importlib.import_module(name)
        jitted = {key for key, each in vars(module).items() if isinstance(each, triton.JITFunction)}
        reached = {key for key in jitted for it in built if key == it.name or f"{key}(" in it.src.fn.src}
        assert jitted == reached, f"never compiled: {jitted - reached}"


if __name__ == "__main__":
    main(int(sys.argv[1]))
