import re

import pytest
import torch
from torch import nn

from tests.helpers import ROOT, gap, scrambled
from vmt.nn.cache import Cache
from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.stack import Residual
from vmt.passes.checkpointing import checkpoint_blocks
from vmt.passes.fuse import fuse_projections
from vmt.passes.rewrite import twin

SCHEMES = ["sinusoidal", "learned", "relative", "rotary"]


def stack(memory_width=0, causal=False, **changes):
    torch.manual_seed(1)
    layers = Layers(**{"width": 32, "depth": 3, "heads": 4, "length": 16, **changes})
    return scrambled(layers.make_stack(layers.make_positions(causal=causal), memory_width))


@pytest.mark.parametrize("post_norm", [False, True])
def test_a_decoder_block_equals_torchs(post_norm):
    layers = Layers(width=32, heads=4, activation="relu", post_norm=post_norm, norm_eps=1e-5)
    ours = scrambled(layers.make_block(0, attention=layers.make_attention(), cross=layers.make_cross_attention(32)))
    theirs = nn.TransformerDecoderLayer(32, 4, 128, 0.0, batch_first=True, norm_first=not post_norm)
    theirs.norm1, theirs.norm2, theirs.norm3 = (residual.norm for residual in ours.children())
    theirs.linear1, theirs.linear2 = ours["mlp"].branch.up, ours["mlp"].branch.down
    for attention, name in ((theirs.self_attn, "attention"), (theirs.multihead_attn, "cross")):
        parts = list(ours[name].branch.project.children())
        attention.in_proj_weight.data = torch.cat([part.weight for part in parts])
        attention.in_proj_bias.data = torch.cat([part.bias for part in parts])
        attention.out_proj = ours[name].branch.out
    x, memory, padding_mask = torch.randn(2, 5, 32), torch.randn(2, 7, 32), torch.arange(7) < torch.tensor([[7], [3]])
    expected = theirs(x, memory, torch.ones(5, 5).triu(1).bool(), memory_key_padding_mask=~padding_mask)
    assert gap(ours(x, Context(causal=True, memory=(memory, Context(padding_mask=padding_mask)))), expected) < 1e-5


@pytest.mark.parametrize("positions", SCHEMES)
@pytest.mark.parametrize("causal", [False, True])
def test_fused_equals_plain_with_gradients(positions, causal):
    x = torch.randn(2, 9, 32, requires_grad=True)
    ctx = Context(causal=causal, padding_mask=torch.arange(9) < torch.tensor([[9], [4]]))
    fused, plain = (stack(positions=positions, kernel=kernel)(x, ctx) for kernel in ("fused", "plain"))
    assert gap(fused, plain) < 1e-5
    assert gap(*(torch.autograd.grad(each.sin().sum(), x)[0] for each in (fused, plain))) < 1e-5


@pytest.mark.parametrize("positions", SCHEMES)
def test_order_matters_but_padding_and_the_future_do_not(positions):
    model, x = stack(positions=positions), torch.randn(1, 9, 32)
    assert gap(model(x.flip(1), Context()).flip(1), model(x, Context())) > 1e-3
    assert gap(model(x, Context(padding_mask=torch.arange(9)[None] < 5))[:, :5], model(x[:, :5], Context())) < 1e-5
    assert gap(model(x, Context(causal=True))[:, :5], model(x[:, :5], Context(causal=True))) < 1e-5


@pytest.mark.parametrize("positions", ["relative", "rotary"])
def test_relative_schemes_see_only_distances(positions):
    model, x = stack(positions=positions), torch.randn(1, 6, 32)
    assert gap(model(x, Context(positions=torch.arange(6)[None] + 7)), model(x, Context())) < 1e-5


@pytest.mark.parametrize("positions", SCHEMES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_cached_equals_uncached(positions, dtype):
    model, x = stack(16, causal=True, positions=positions), torch.randn(2, 9, 32)
    ctx = Context(causal=True, memory=(torch.randn(2, 4, 16), Context()))
    cache, steps = Cache(9), []
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype != torch.float32):
        for part in x.split([3, 1, 4, 1], 1):  # several new tokens after cached ones: the alignment matters
            steps.append(model(part, ctx.but(cache=cache)))
            cache.advance(part.shape[1])
    assert gap(torch.cat(steps, 1), model(x, ctx)) < (1e-5 if dtype == torch.float32 else 3e-2)


@pytest.mark.parametrize("positions", SCHEMES)
@pytest.mark.parametrize("causal", [False, True])
def test_keeping_tokens_equals_picking_them_afterwards(positions, causal):
    model, x, keep = stack(positions=positions), torch.randn(2, 9, 32), torch.tensor([[0, 8], [5, 2]])
    every = model(x, Context(causal=causal)).take_along_dim(keep[..., None], 1)
    assert gap(model(x, Context(causal=causal, keep=keep)), every) < 1e-5


def test_anchors_reach_queries_and_keys_but_not_values():
    attention = Layers(width=32, heads=4).make_attention()
    x, anchors = torch.randn(2, 5, 32), torch.randn(1, 5, 32)
    fused = twin(attention)
    fuse_projections(fused)
    moved, plain = (attention.project(each, Context())[0] for each in (x + anchors, x))
    for module in (attention, fused):
        found = module.project(x, Context(anchors=anchors))[0]
        assert max(map(gap, found, (*moved[:2], plain[2]))) < 1e-5


@pytest.mark.parametrize(
    "ctx", [Context(), Context(padding_mask=torch.ones(4000, 3, dtype=torch.bool))], ids=["skips", "masks"]
)
def test_stochastic_depth_drops_whole_samples_and_keeps_the_mean(ctx):
    class Ones(nn.Module):
        def forward(self, x, ctx):
            return torch.ones_like(x)

    residual, x = Residual(Ones(), nn.Identity(), drop_path=0.25), torch.zeros(4000, 3, 2)
    y = residual(x, ctx).flatten(1)
    assert (y == y[:, :1]).all()
    assert (y[:, 0] == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert y.mean() == pytest.approx(1, abs=0.04)
    assert (residual.eval()(x, Context()) == 1).all()


def test_checkpointing_gives_the_same_gradients_and_holds_less():
    def run(checkpointed):
        model, held = stack(depth=24, dropout=0.1, drop_path=0.1).train(), []
        if checkpointed:
            checkpoint_blocks(model)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: (held.append(t.numel()), t)[1], lambda t: t):
            loss = model(torch.randn(8, 16, 32), Context()).sin().sum()
        return torch.autograd.grad(loss, list(model.parameters())), sum(held)

    (plain, much), (again, little) = run(False), run(True)
    assert all(map(torch.equal, plain, again))
    assert little < much / 4


def test_the_core_names_no_family():
    for path in (*ROOT.glob("vmt/nn/*.py"), *ROOT.glob("vmt/ops/*.py")):
        assert not re.search(r"(?i)\b(vit|swin|clip|siglip|t5|bart|bert|gpt|detr)\b", path.read_text()), path


def test_skipping_dropped_samples_gives_the_gradients_of_masking_them():
    residual = Residual(Layers(width=32, heads=4).make_attention(), nn.LayerNorm(32), drop_path=0.5)
    x = torch.randn(12, 5, 32, requires_grad=True)
    skipped = residual(x, Context())
    kept = (skipped != x).flatten(1).any(1)
    masked = x + 2 * kept[:, None, None] * (residual.eval()(x, Context()) - x)
    assert 0 < kept.sum() < 12
    found, expected = (torch.autograd.grad(y.sin().sum(), (x, residual.norm.weight)) for y in (skipped, masked))
    assert max(map(gap, found, expected)) < 1e-5
