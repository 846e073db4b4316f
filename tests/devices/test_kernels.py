"""The Triton kernels beside plain blocks: on a GPU if there is one, and in Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.devices.kernel_cases import CASES, gaps
from tests.devices.waiting import stand_in
from tests.helpers import ROOT

pytest.importorskip("triton")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", CASES)
def test_kernels_on_a_gpu(name):
    assert all(each < 2e-2 for each in gaps(name, "cuda", torch.bfloat16))


@pytest.mark.skipif(stand_in() or torch.cuda.is_available(), reason="it needs only the CPU")
def test_kernels_in_the_interpreter():
    command, environment = [sys.executable, "-m", "tests.devices.kernel_cases"], os.environ | {"TRITON_INTERPRET": "1"}
    found = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    assert found.keys() == CASES.keys()
    assert all(each < 3e-3 for row in found.values() for each in row), found
