"""`--compile`, and Triton's compiler. Without a GPU, blocks are traced but no code is generated for them."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

import vmt
from tests.devices.runs import RUNS, train
from tests.devices.waiting import stand_in
from tests.helpers import ROOT, gap, noise, scrambled
from vmt.infer import streams
from vmt.nn.stack import Block, Residual
from vmt.passes.compiling import compile_blocks, why_not_compilable
from vmt.train.stepper import Stepper

pytestmark = pytest.mark.skipif(stand_in(), reason="torch cannot compile for the stand-in")


@pytest.fixture
def eager_blocks(device, monkeypatch):
    """The blocks that have run uncompiled. Tracing fails at any break in a block's graph."""
    found, forward = [], Block.forward

    def noting(block, x, ctx):
        if not torch.compiler.is_compiling():
            found.append(block)
        return forward(block, x, ctx)

    torch.compiler.reset()
    monkeypatch.setattr(Block, "forward", noting)
    torch._dynamo.config.recompile_limit = 8  # as in a new process
    # Not "eager", which lets a graph take Python floats that the real compiler specializes on.
    with torch.compiler.set_stance(force_backend="aot_eager") if device.type == "cpu" else nullcontext():
        yield found
    torch.compiler.reset()
    why_not_compilable.cache_clear()


class Enough(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_every_block_of_a_run_is_compiled_whole(name, inputs, device, eager_blocks, tmp_path, monkeypatch):
    if name == "detr":
        pytest.importorskip("albumentations")
    take, counters, sizes = Stepper.take, torch._dynamo.utils.counters, set()

    def checked(stepper, batch):
        sizes.add(batch["pixels"].shape[1] if "pixels" in batch else 0)
        eager_blocks.clear()
        metrics = take(stepper, batch)
        assert not [each for each in eager_blocks if each in set(stepper.model.modules())]
        if stepper.step == 14:
            raise Enough
        return metrics

    counters.clear()
    monkeypatch.setattr(Stepper, "take", checked)
    with pytest.raises(Enough):
        train(name, inputs, "--out", tmp_path, "--device", device, "--compile", "on", "--workers", 0)
    assert not counters["graph_break"]
    assert 0 < counters["stats"]["unique_graphs"] <= 16
    assert len(sizes) > 1 or name not in ("finetune", "swin")


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_compiled_blocks_give_the_same_gradients(preset, device):
    model, pixels = scrambled(vmt.create(preset)).to(device), torch.randn(2, 3, 32, 32, device=device)

    def gradient():
        return torch.autograd.grad(model(pixels).square().sum(), model.patches.project.weight)[0]

    expected = gradient()
    compile_blocks(model)
    with torch.compiler.set_stance(force_backend="aot_eager") if device.type == "cpu" else nullcontext():
        assert gap(gradient(), expected) < 1e-2
    torch.compiler.reset()


def test_compiled_stochastic_depth_keeps_each_blocks_rate(device, eager_blocks):
    class Ones(torch.nn.Linear):
        def forward(self, x, ctx):
            return torch.ones_like(x)

    rates = [0.0, 0.1, 0.5]
    blocks = torch.nn.ModuleList(Block({"it": Residual(Ones(1, 1), torch.nn.Identity(), drop_path=it)}) for it in rates)
    compile_blocks(blocks.to(device))
    outputs = [block(torch.zeros(20_000, 1, 1, device=device), vmt.nn.context.Context()) for block in blocks]
    assert [(each == 0).float().mean().item() for each in outputs] == pytest.approx(rates, abs=0.02)
    assert [each.mean().item() for each in outputs] == pytest.approx([1] * 3, abs=0.03)
    assert not eager_blocks


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_a_long_job_is_compiled_once_and_only_while_it_lasts(preset, device, eager_blocks, monkeypatch):
    monkeypatch.setattr(streams, "_SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(streams, "_GPU_BATCH", 4)
    monkeypatch.setattr("vmt.infer.optimize.BACKENDS", {})
    plain, pictures = scrambled(vmt.create(preset)), [noise(seed) for seed in range(14)]
    model, kind = vmt.optimize(plain, "exact", device=device), plain.processor.pictures
    batches = [([], kind.stack(list(map(kind.read, pictures[at : at + 4])))) for at in range(0, 14, 4)]
    found = streams._overlapped(lambda stacked: model(kind.normalize(stacked)), batches, model)
    assert gap(torch.cat([rows for _, rows in found]), plain(plain.processor.images(pictures))) < 1e-3
    assert len(eager_blocks) == len(set(eager_blocks)) > 0  # by the first batch alone
    eager_blocks.clear()
    model(plain.processor.images(pictures).to(device))
    assert eager_blocks


@pytest.mark.slow
def test_without_a_compiler_auto_goes_on_and_on_says_why(tmp_path):
    code = """
import sys, vmt.train.stepper as stepper, vmt.apps.cli as cli
stepper._STEPS_WORTH_COMPILING, stepper.has_streams = 0, lambda device: True
cli.main()"""
    missing = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    for how, status, message in (("auto", 0, "training without torch.compile"), ("on", 2, "--compile on does not")):
        flags = f"train vit_imagenet --epochs 1 --device cpu --compile {how} --out {tmp_path / how}".split()
        done = subprocess.run([sys.executable, "-c", code, *flags], env=missing, capture_output=True, text=True)
        assert (done.returncode, message in done.stderr, "C++ compiler" in done.stderr) == (status, True, True)
        assert "leaked" not in done.stderr


@pytest.mark.parametrize("capability", [80, 89, 90])
@pytest.mark.slow
def test_every_triton_kernel_compiles(capability, tmp_path):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.devices.triton_targets", str(capability)]
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)})
