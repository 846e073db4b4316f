"""A kernel and a position scheme from outside the package."""

import pytest
import torch
from torch import nn

import vmt
from tests.helpers import gap, scrambled
from vmt.nn.kernels import Kernel
from vmt.nn.layers import KERNELS
from vmt.nn.positions import POSITIONS
from vmt.passes.recording import record_attention


class Squared(Kernel):
    def attend(self, query, key, value, mask):
        scores = (query @ key.mT * self.scale).square()
        return (scores if mask is None else scores + mask).softmax(-1) @ value


class Waves(nn.Module):
    """It holds tensors that no file has."""

    def __init__(self, layout):
        super().__init__()
        self.register_buffer("rates", torch.linspace(0.1, 1, layout.width), persistent=False)
        self.phases = torch.arange(layout.width)

    def forward(self, x, ctx):
        return x + (ctx.places(x)[..., None] * self.rates + self.phases).sin(), ctx


@pytest.fixture
def ours(monkeypatch):
    monkeypatch.setitem(KERNELS, "squared", lambda layers: Squared(layers.scale))
    monkeypatch.setitem(POSITIONS, "waves", Waves)
    return {"kernel": "squared", "positions": "waves"}


def test_they_are_saved_and_loaded_at_24_layers(ours, tmp_path):
    model, pixels = scrambled(vmt.create("vit_micro", depth=24, pool="token", **ours)), torch.randn(2, 3, 32, 32)
    vmt.save(model, tmp_path)
    assert torch.equal(vmt.load(tmp_path)(pixels), model(pixels))
    assert gap(model.features(pixels), model.tokens(pixels)[:, 0]) < 1e-4
    del KERNELS["squared"]
    with pytest.raises(vmt.VmtError, match="unknown kernel 'squared'.*VMT_PLUGINS"):
        vmt.load(tmp_path)
    KERNELS["squared"] = None


def test_a_kernel_is_causal_without_knowing_it_and_its_maps_are_its_own(ours):
    model, ids = scrambled(vmt.create("gpt_tiny", **ours)), torch.randint(1000, (1, 9))
    assert gap(model(ids)[:, :5], model(ids[:, :5])) < 1e-4
    plain = vmt.create("gpt_tiny", positions="waves").eval()
    plain.load_state_dict(model.state_dict())
    first, usual = (next(iter(record_attention(each, lambda it: it(ids)).values())).weights for each in (model, plain))
    assert gap(first.sum(-1), torch.ones(1, 4, 9)) < 1e-5
    assert not first.triu(1).any()
    assert gap(first, usual) > 0.1
