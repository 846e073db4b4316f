"""This folder's other tests, on each kind of stand-in accelerator, which needs a process of its own."""

import os
import subprocess
import sys

import pytest
import torch

from tests.devices.waiting import stand_in
from tests.helpers import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(stand_in() or torch.accelerator.is_available(), reason="there is an accelerator already"),
]


@pytest.mark.parametrize("kind", ["bf16", "fp16", "mps"])
def test_every_recipe_and_command_runs(kind, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/inner"]
    command += ["-p", "no:cacheprovider", "-p", "tests.devices.sim_device", "tests/devices"]
    left_out = ["triton_kernel", "without_a_compiler"]  # they use no device, and the outer run has them
    left_out += {"fp16": ["replay", "compiled_whole"], "mps": ["compiled_whole"]}.get(kind, [])  # as with bf16
    command += ["-k", " and ".join(f"not {name}" for name in left_out)]
    environment = os.environ | {"SIM": kind, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_stand_in_is_a_plugin_like_any_other(tmp_path):
    command = [sys.executable, "-m", "vmt", *f"train vit_imagenet --epochs 1 --device sim --out {tmp_path}".split()]
    environment = os.environ | {"VMT_PLUGINS": str(ROOT / "tests/devices/sim_device.py")}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, "on sim:0 in bfloat16" in done.stderr) == (0, True), done.stderr
