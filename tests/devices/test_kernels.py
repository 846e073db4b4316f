"""The Triton kernels beside plain blocks: on a GPU if there is one, and in Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd

from tests.devices.kernel_cases import CASES, gaps, with_kernels
from tests.devices.waiting import stand_in
from tests.helpers import ROOT

pytest.importorskip("triton")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", CASES)
def test_kernels_on_a_gpu(name):
    assert all(each < 2e-2 for each in gaps(name, "cuda", torch.bfloat16))


@pytest.mark.skipif(stand_in(), reason="torch cannot compile for the stand-in")
@pytest.mark.parametrize("name", CASES)
def test_a_block_with_kernels_compiles_whole(name):
    block, x, ctx = CASES[name]()
    torch.compiler.reset()
    fast, traced = with_kernels(block, torch.bfloat16), []

    def noting(graph, _):
        traced.append(graph.code)
        return lambda *_: 1 / 0  # the kernels cannot run here

    compiled = torch.compile(fast, fullgraph=True, backend=aot_autograd(fw_compiler=noting))
    with (
        torch.autocast("cpu", enabled=block.training),
        torch.set_grad_enabled(block.training),
        pytest.raises(ZeroDivisionError),
    ):
        compiled(x, ctx)
    assert "vmt.activated" in traced[0] and ("vmt.short_attention" in traced[0] or "vmt.window_attention" in traced[0])
    torch.compiler.reset()


@pytest.mark.skipif(stand_in() or torch.cuda.is_available(), reason="it needs only the CPU")
def test_kernels_in_the_interpreter():
    command, environment = [sys.executable, "-m", "tests.devices.kernel_cases"], os.environ | {"TRITON_INTERPRET": "1"}
    found = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    assert found.keys() == CASES.keys()
    assert all(each < 3e-3 for row in found.values() for each in row), found
