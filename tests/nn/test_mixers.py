"""A mixer and a kernel from outside the package, which know nothing of `ctx.keep`."""

import pytest
import torch
from torch import nn

import vmt
from tests.helpers import gap, noise, scrambled, tiny_clip
from vmt.apps.attention_maps import heat_maps
from vmt.base.card import Generation
from vmt.hub.identity import behaviour
from vmt.infer.generation import generate
from vmt.nn.cache import LayerState
from vmt.nn.context import Context
from vmt.nn.kernels import Fused
from vmt.nn.layers import KERNELS, MIXERS, Layers
from vmt.tasks.text.training import TextSettings, text_model


class Decay(nn.Module):
    """A moving average of the tokens so far."""

    def __init__(self, layers):
        super().__init__()
        self.into, self.out = nn.Linear(layers.width, layers.width), nn.Linear(layers.width, layers.width)
        self.rate = nn.Parameter(torch.zeros(layers.width))

    def forward(self, x, ctx):
        x = self.into(x)
        if ctx.padding_mask is not None:
            x = x * ctx.uncached(ctx.padding_mask, x)[..., None]
        zeros = x.new_zeros(len(x), x.shape[2])
        (state,) = ctx.cache.state(self, lambda: LayerState(zeros)).tensors if ctx.cache else (zeros,)
        means = [state]
        for token in x.unbind(1):
            means.append(torch.lerp(means[-1], token, self.rate.sigmoid()))
        if ctx.cache:
            state.copy_(means[-1])
        return self.out(torch.stack(means[1:], 1))


class Local(Fused):
    """It takes each query's index for its place, so it needs them all."""

    def forward(self, query, key, value, ctx):
        apart = (torch.arange(query.shape[2])[:, None] - torch.arange(key.shape[2])).abs()
        return (query @ key.mT * self.scale - apart).softmax(-1) @ value


class NarrowsItself(Local):
    def forward(self, query, key, value, ctx):
        return ctx.kept(super().forward(query, key, value, ctx))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(MIXERS, "decay", Decay)
    monkeypatch.setitem(KERNELS, "local", lambda layers: Local(layers.scale))
    monkeypatch.setitem(KERNELS, "narrows_itself", lambda layers: NarrowsItself(layers.scale))


@pytest.mark.parametrize("changes", [{"mixer": "decay"}, {"kernel": "local"}, {"kernel": "narrows_itself"}])
@pytest.mark.parametrize("keep", [[[8]], [[0, 8], [5, 2]], [[8, 7, 6, 5, 4, 3, 2, 1, 0]]])
def test_kept_tokens_are_those_of_the_whole_output(changes, keep):
    stack, x = scrambled(Layers(width=32, depth=2, heads=4, **changes).make_stack(None)), torch.randn(2, 9, 32)
    keep = torch.tensor(keep)
    assert gap(stack(x, Context(keep=keep)), stack(x, Context()).take_along_dim(keep[..., None], 1)) < 1e-5


@pytest.mark.parametrize(("kernel", "queries"), [("fused", 1), ("plain", 1), ("linformer", 1), ("local", 9)])
def test_attention_still_skips_the_other_tokens(kernel, queries):
    stack, rows = Layers(width=32, depth=1, heads=4, length=9, kernel=kernel).make_stack(None), []
    attention = stack.blocks[0].attention.branch
    for module in (attention.kernel, attention.out, stack.blocks[0].mlp.branch):
        module.register_forward_hook(lambda _, inputs, output: rows.append(output.shape[-2]))
    stack(torch.randn(2, 9, 32), Context(keep=torch.tensor([[3]])))
    assert rows == [queries, 1, 1]


@pytest.mark.parametrize("changes", [{}, {"kernel": "local"}])
def test_narrowing_does_not_break_a_compiled_graph(changes):
    stack, x = Layers(width=32, depth=1, heads=4, **changes).make_stack(None), torch.randn(2, 9, 32)
    ctx = Context(keep=torch.tensor([[3]]))
    assert gap(torch.compile(stack, backend="eager", fullgraph=True)(x, ctx), stack(x, ctx)) < 1e-5


def test_a_text_tower_pools_at_the_end_token_and_packs_only_for_attention():
    model = scrambled(tiny_clip(**{"text.mixer": "decay"}))
    ids = model.processor.texts(["a red thing", "a red", "blue"])
    every = model.text.stack(model.text.tokens(ids), Context(causal=True))
    assert gap(model.text(ids), every[range(3), (ids == 2).int().argmax(1)]) < 1e-5
    assert [each.packs_texts for each in (tiny_clip(), model, tiny_clip(**{"text.causal": False}))] == [1, 0, 0]


def test_it_is_saved_and_optimized_and_its_tokens_are_not_merged(tmp_path):
    model, pixels = scrambled(vmt.create("vit_micro", mixer="decay", image_size=128)), torch.randn(2, 3, 128, 128)
    vmt.save(model, tmp_path)
    assert gap(vmt.optimize(vmt.load(tmp_path), "exact")(pixels), model(pixels)) < 1e-4
    for mode in ("balanced", "fastest"):
        assert torch.cosine_similarity(vmt.optimize(model, mode)(pixels), model(pixels)).min() > 0.999
    with pytest.raises(vmt.VmtError, match="attention maps need self-attention"):
        heat_maps(model, noise(0))


def test_the_default_mixer_changes_nothing_that_is_stored():
    assert "mixer" not in str([behaviour(tiny_clip()), tiny_clip().card.to_json()])
    assert behaviour(tiny_clip(**{"text.mixer": "decay"}))["text.mixer"] == "decay"


@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_steps_equal_the_full_forward_pass(static):
    model, ids = scrambled(vmt.create("gpt_tiny", mixer="decay", vocabulary=30), 0.2), torch.randint(30, (2, 9))
    mask = torch.arange(9) >= torch.tensor([[0], [2]])
    expected = model(ids, mask)
    state = model.prefill({"ids": ids[:, :4], "padding_mask": mask[:, :4]}, 5, static=static)
    for at in range(4, 9):
        model.step(state, ids[:, at])
        assert gap(model.tokens.logits(state.hidden), expected[:, at]) < 1e-5


def searched(model, prompt, beams, length):
    """A beam search that runs the whole text again for each token."""
    best = [(0.0, prompt)]
    for _ in range(length):
        scores = model(torch.tensor([ids for _, ids in best]))[:, -1].log_softmax(1).tolist()
        longer = [
            (total + score, [*ids, token])
            for (total, ids), row in zip(best, scores, strict=True)
            for token, score in enumerate(row)
        ]
        best = sorted(longer, reverse=True)[:beams]
    return best[0][1][len(prompt) :]


@pytest.mark.parametrize("beams", [1, 4])
@torch.no_grad()
def test_generation_equals_a_search_without_state(beams):
    model = scrambled(vmt.create("gpt_tiny", mixer="decay", vocabulary=12, tied_output=False), 0.1)
    prompts = [[3], [5, 1, 7, 7], [9, 2], [4, 4, 8]]
    expected = [searched(model, prompt, beams, 7) for prompt in prompts]
    assert generate(model, prompts, Generation((), max_tokens=7, beams=beams)) == expected
    ending = Generation((expected[0][1], expected[2][2]), max_tokens=12, beams=beams)  # so that the batch shrinks
    assert generate(model, prompts, ending) == [generate(model, [prompt], ending)[0] for prompt in prompts]


class Mean(nn.Module):
    """It sees all tokens, and remembers none."""

    def __init__(self, layers):
        super().__init__()

    def forward(self, x, ctx):
        return x.mean(1, keepdim=True).expand_as(x)


@pytest.mark.parametrize(("preset", "ability"), [("gpt_tiny", "continue_text"), ("transformer_tiny", "translate")])
def test_a_mixer_that_would_generate_wrongly_is_refused(preset, ability, monkeypatch):
    def start(mixer):
        return text_model(ability, TextSettings(model=preset, set=(f"mixer={mixer}",)), ["some text"], "end")

    monkeypatch.setitem(MIXERS, "mean", Mean)
    assert start("decay").training
    with pytest.raises(vmt.VmtError, match="sees later tokens"):
        start("mean")
    with pytest.raises(vmt.VmtError, match="keeps no state"):
        generate(vmt.create(preset, mixer="mean").eval(), [[5, 6]], Generation(max_tokens=3))
