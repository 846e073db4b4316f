import pytest
import torch

import vmt
from tests.helpers import gap, scrambled
from vmt.nn import long_kernels as long
from vmt.nn.cache import Cache
from vmt.nn.context import Context
from vmt.nn.kernels import Plain

CAUSAL = ["fused", "longformer", "bigbird", "transformer_xl", "performer"]
SMALL = {"width": 32, "depth": 2, "vocabulary": 50, "length": 400, "span": 8, "global_tokens": 2, "dropout": 0.0}


def heads(tokens, width=8):
    return [torch.randn(2, 2, tokens, width, requires_grad=True) for _ in range(3)]


def pattern(name, tokens, causal):
    """The kernel, and what it should see, written out pair by pair."""
    kernel = {
        "window": long.SlidingWindow(0.3, 0, 4, 2),
        "blocks": long.BlockSparse(0.3, 0, 4, 2, 2),
        "segments": long.Segments(0.3, 0, 4),
    }[name]

    def sees(query, key):
        if name == "segments":
            return query // 4 - key // 4 in (0, 1)
        near = abs(query - key) <= 4 if name == "window" else key // 4 in kernel.neighbours(query // 4, causal)
        return near or min(query, key) < 2

    return kernel, torch.tensor([[sees(query, key) for key in range(tokens)] for query in range(tokens)])


@pytest.mark.parametrize("name", ["window", "blocks", "segments"])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("tokens", [1, 3, 16, 61])
def test_a_sparse_kernel_equals_the_plain_one_under_its_mask(name, causal, tokens):
    (kernel, visible), (query, key, value) = pattern(name, tokens, causal), heads(tokens)
    ours, plain = kernel(query, key, value, Context(causal=causal)), Plain(0.3)
    if name == "segments":  # the memory is the same keys and values, cut off from the gradient
        same = torch.arange(tokens)[:, None] // 4 == torch.arange(tokens) // 4
        visible = torch.cat((visible & ~same, same.tril() if causal else same), 1)
        both = (torch.cat((each.detach(), each), 2) for each in (key, value))
        expected = plain(query, *both, Context(visible=visible[None, None]))
    else:
        expected = plain(query, key, value, Context(causal=causal, visible=visible[None, None]))
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), (query, key, value)) for each in (ours, expected))
    )
    assert tokens < 61 or visible.float().mean() < 0.4


def test_random_blocks_are_far_ones():
    kernel = long.BlockSparse(1, 0, 4, 0, 3)
    for block in range(200):
        blocks = [each for each in kernel.neighbours(block, False) if each >= 0]
        assert len(blocks) == len(set(blocks)) > 2
        assert max(kernel.neighbours(block, True)) == block


@pytest.mark.parametrize("kernel", CAUSAL)
@torch.no_grad()
def test_a_decoder_ignores_the_future_and_padding_and_its_cache_is_exact(kernel):
    model, ids = scrambled(vmt.create("gpt_tiny", kernel=kernel, **SMALL)), torch.randint(50, (2, 300))
    whole, changed = model(ids), ids.clone()
    changed[:, 141:] = (changed[:, 141:] + 1) % 50
    assert gap(model(changed)[:, :141], whole[:, :141]) < 1e-5
    assert gap(model(changed)[:, 141], whole[:, 141]) > 1e-2

    padded = torch.cat((torch.randint(50, (2, 13)), ids), 1)
    assert gap(model(padded, (torch.arange(313) >= 13).expand(2, -1))[:, 13:], whole) < 1e-4

    cache, parts = Cache(300), []
    for part in ids.split([150, 1, 1, 147, 1], 1):
        parts.append(model.decode(part, Context(causal=True, cache=cache)))
        cache.advance(part.shape[1])
    assert gap(model.tokens.logits(torch.cat(parts, 1)), whole) < 1e-4


@pytest.mark.parametrize("kernel", [*CAUSAL, "linformer"])
def test_an_encoder_ignores_padding_trains_and_is_saved(kernel, tmp_path):
    model, ids = scrambled(vmt.create("bert_tiny", kernel=kernel, **SMALL)), torch.randint(1, 50, (2, 70))
    alone = model(ids)
    for before, after in ((0, 90), (11, 3)):
        assert gap(model(torch.nn.functional.pad(ids, (before, after)))[:, before : before + 70], alone) < 1e-4
    with torch.autocast("cpu", torch.bfloat16):
        model(ids).float().square().mean().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    vmt.save(model, tmp_path)
    assert gap(vmt.optimize(vmt.load(tmp_path), "exact")(ids), alone) < 1e-4


def test_what_a_kernel_cannot_do_is_said():
    with pytest.raises(vmt.VmtError, match="cannot be causal"):
        vmt.create("gpt_tiny", kernel="linformer")
    with pytest.raises(vmt.VmtError, match="use rotary"):
        vmt.create("bert_tiny", kernel="longformer", positions="relative")(torch.ones(1, 9, dtype=torch.long))


@pytest.mark.parametrize("causal", [False, True])
@torch.no_grad()
def test_more_features_give_less_error(causal):
    query, key, value = heads(200, 16)
    inputs = query / 2, key / 2, value, Context(causal=causal)

    def error(count):
        return sum(
            (long.RandomFeatures(0.25, count, 16)(*inputs) - Plain(0.25)(*inputs)).abs().mean() for _ in range(4)
        )

    few, more, many = map(error, (16, 256, 4096))
    assert few > 2 * more > 4 * many


@pytest.mark.parametrize("kernel", [*CAUSAL[1:], "linformer"])
def test_what_training_holds_grows_linearly(kernel):
    def held(tokens):
        model, sizes = vmt.create("bert_tiny", kernel=kernel, **SMALL | {"length": tokens}), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: None):
            model.hidden(torch.ones(1, tokens, dtype=torch.long))
        return sum(sizes)

    assert held(4096) < 8.2 * held(512)
