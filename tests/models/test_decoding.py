"""`prefill` and `step`, for each kind of decoder."""

import pytest
import torch

import vmt
from tests.helpers import gap, scrambled
from vmt.nn.kernels import Kernel

WRITERS = [
    *(("gpt_tiny", {"positions": name}) for name in ("rotary", "learned", "relative")),
    *(("gpt_tiny", {"kernel": name, "span": 4}) for name in ("plain", "longformer", "performer")),
    ("transformer_tiny", {"positions": "relative"}),
    ("flamingo_micro", {}),
]


def writer(preset, **changes):
    """The model, and inputs of which the second row is padded."""
    model = scrambled(vmt.create(preset, vocabulary=30, depth=2, **changes), 0.1)
    ids = torch.tensor([[2, 5, 6, 7, 8], [0, 0, 9, 2, 4]])
    return model, {"ids": ids, "padding_mask": ids > 0, "seen": torch.randn(2, 1, 4, 64)}


@pytest.mark.parametrize(("preset", "changes"), WRITERS)
@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_a_state_follows_its_rows_as_beams_cross_and_prompts_end(preset, changes, static):
    model, inputs = writer(preset, **changes)
    state = model.prefill(inputs, 4, copies=2, static=static)
    prompts, written = torch.tensor([0, 0, 1, 1]), torch.empty(4, 0, dtype=torch.long)
    for rows in map(torch.tensor, ([0, 1, 2, 3], [1, 1, 3, 2], [3, 2], [1, 0])):
        tokens = torch.randint(3, 30, (len(rows),))
        state.select(rows)
        model.step(state, tokens)
        prompts, written = prompts[rows], torch.cat((written[rows], tokens[:, None]), 1)
        whole = {name: each[prompts] for name, each in inputs.items()}
        if model.can("continue_text"):
            whole["ids"] = torch.cat((whole["ids"], written), 1)
            start, ctx = model.begin(whole | {"padding_mask": whole["ids"] > 0})
        else:
            start, ctx = model.begin(whole)
            start = torch.cat((start, written), 1)
        assert gap(state.hidden, model.decode(start, ctx)[:, -1]) < 1e-4


@pytest.mark.parametrize(("static", "expected"), [(False, [5, 6, 7]), (True, [5, 25, 25])])
@torch.no_grad()
def test_only_a_static_state_attends_over_unused_room(static, expected):
    (model, inputs), keys = writer("gpt_tiny"), []
    kernel = next(each for each in model.modules() if isinstance(each, Kernel))
    kernel.register_forward_pre_hook(lambda _, given: keys.append(given[1].shape[2]))
    state = model.prefill(inputs, 20, static=static)
    for _ in range(2):
        model.step(state, torch.tensor([3, 4]))
    assert (keys, state.cache.position.tolist()) == (expected, [7])


@torch.no_grad()
def test_static_steps_compile_to_one_graph():
    (model, inputs), graphs = writer("gpt_tiny"), []
    step = torch.compile(model.step, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    static, plain = model.prefill({"ids": inputs["ids"]}, 4, static=True), model.prefill({"ids": inputs["ids"]}, 4)
    for _ in range(4):
        tokens = torch.randint(30, (2,))
        step(static, tokens)
        model.step(plain, tokens)
        assert gap(static.hidden, plain.hidden) < 1e-5
    assert len(graphs) == 1
