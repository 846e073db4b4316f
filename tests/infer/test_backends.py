"""An optimized model without oneDNN's private operators, and on its way to another device."""

import re
from contextlib import nullcontext

import pytest
import torch

import vmt
from tests.helpers import ROOT, gap, scrambled
from vmt.passes.linear import InferenceLayer, is_packed

MODES = ["exact", "balanced", "fastest"]
PRIVATE = sorted(set(re.findall(r"torch\.ops\.(mkldnn|onednn)\.(\w+)", (ROOT / "vmt/infer/onednn.py").read_text())))


def runnable(preset):
    """A model, and a function that runs one like it on that one's device."""
    changes = {"vit_micro": {"width": 256, "depth": 1}, "gpt_tiny": {"depth": 1}}.get(preset, {})
    model = scrambled(vmt.create(preset, **changes), 0.02)
    entry = model.entry_points()["model"]
    example = model.example_inputs(2)[entry.inputs[0]]

    def run(other):
        found = getattr(other, entry.method)(example.to(other.device))
        return found[0] if isinstance(found, tuple) else found

    return model, run


def lowered(model):
    return [each for each in model.modules() if isinstance(each, InferenceLayer) and each.lowered]


class Without:
    def __init__(self, operators, hidden):
        self.operators, self.hidden = operators, hidden

    def __getattr__(self, name):
        if name == self.hidden:
            raise AttributeError(name)
        return getattr(self.operators, name)


@pytest.mark.parametrize(("library", "operator"), PRIVATE)
def test_it_runs_without_any_one_private_operator(library, operator, monkeypatch):
    monkeypatch.setattr(torch.ops, library, Without(getattr(torch.ops, library), operator))
    for preset in ("detr_micro", "gpt_tiny"):
        model, run = runnable(preset)
        for mode, tolerance in zip(MODES, (1e-4, 0.05, 0.05), strict=True):
            fast = vmt.optimize(model, mode)
            assert is_packed(fast)
            assert gap(run(fast), run(model)) < tolerance


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro", "detr_micro", "gpt_tiny"])
@pytest.mark.parametrize("mode", MODES)
def test_it_stays_as_it_is_on_its_device_and_unpacks_for_another(preset, mode, monkeypatch):
    model, run = runnable(preset)
    fast = vmt.optimize(model, mode)
    expected, packed = run(fast), lowered(fast)
    assert torch.equal(run(fast.to("cpu").float()), expected)
    assert lowered(fast) == packed
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # torch has no autocast for the meta device
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    moved = run(fast.to("meta"))
    assert all(each.is_meta for each in (*fast.parameters(), *fast.buffers()))
    assert (moved.is_meta, moved.shape, lowered(fast)) == (True, expected.shape, [])


@pytest.mark.parametrize("preset", ["vit_micro", "detr_micro", "gpt_tiny"])
@pytest.mark.parametrize(("mode", "tolerance"), [("exact", 1e-4), ("balanced", 0.03), ("fastest", 0.05)])
def test_unpacked_weights_give_the_same_answers(preset, mode, tolerance):
    model, run = runnable(preset)
    fast = vmt.optimize(model, mode)
    expected = run(fast)
    for layer in lowered(fast):  # as moving does, but the meta device would lose the values
        layer.weight, layer.lowered = layer.lowered.unpack(), None
    assert gap(run(fast), expected) < tolerance


def test_private_operators_are_in_the_back_end_alone():
    files = [path for name in ("ops", "nn", "models", "passes", "infer") for path in ROOT.glob(f"vmt/{name}/*.py")]
    assert [path.name for path in files if "torch.ops." in path.read_text()] == ["onednn.py"]
