import threading
from itertools import count

import pytest
import torch

import vmt
from tests.helpers import gap, noise, scrambled, tiny_clip
from vmt.infer.streams import map_inputs
from vmt.tasks.contrastive.metrics import recall

MODELS = [
    ("vit_micro", {}),
    ("vit_micro", {"pool": "token", "layer_scale": 0.5, "activation": "quick_gelu", "positions": "rotary"}),
    ("vit_micro", {"pool": "attention", "activation": "gelu_tanh", "post_norm": True, "positions": "relative"}),
    ("vit_micro", {"gated_mlp": True, "activation": "quick_gelu", "bias": False, "norm": "rms"}),
    ("swin_micro", {"activation": "relu"}),
]


@pytest.mark.parametrize(("preset", "changes"), MODELS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_modes_keep_their_promises_and_the_model(preset, changes, precision, monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", precision)
    model, pixels = scrambled(vmt.create(preset, **changes)), torch.randn(5, 3, 32, 40)
    expected, names = model(pixels), list(model.state_dict())
    exact, balanced = (vmt.optimize(model, mode) for mode in ("exact", "balanced"))
    assert torch.equal(model(pixels), expected)
    assert list(model.state_dict()) == names
    scrambled(model)  # training on must not reach the copies
    assert gap(exact(pixels), expected) < 1e-4
    assert balanced(pixels).dtype == torch.float32
    assert torch.cosine_similarity(balanced(pixels), expected).mean() > 0.999
    assert (gap(balanced(pixels), expected) > 1e-4) == (precision == "bf16")


def test_an_optimized_model_has_the_same_methods_but_is_not_saved(tmp_path):
    model = tiny_clip()
    fast, ids = vmt.optimize(model, "exact"), model.processor.texts(["red", "a blue thing"])
    assert gap(fast.encode_text(fast.processor.texts(["red", "a blue thing"])), model.encode_text(ids)) < 1e-4
    plain, packed = (vmt.ZeroShotClassifier(["red", "blue"], each, mode="exact")(noise(0)) for each in (model, fast))
    assert packed[0].labels[0].score == pytest.approx(plain[0].labels[0].score, rel=1e-4)
    with pytest.raises(vmt.VmtError, match="of optimized models"):
        vmt.save(fast, tmp_path)
    with pytest.raises(vmt.VmtError, match="unknown mode"):
        vmt.optimize(model, "quick")


def test_streams_read_only_a_little_ahead_and_leave_the_thread_count():
    taken, threads = count(), torch.get_num_threads()
    endless = (noise(next(taken)) for _ in count())
    processor = (model := vmt.create("vit_micro")).processor
    outcomes = map_inputs(lambda pixels: pixels.flatten(1), endless, processor.pictures, model, quick=False)
    for index in range(200):
        assert torch.equal(next(outcomes)[1], processor.images([noise(index)]).flatten())
    assert next(taken) < 200 + 8 * 18
    seen = []
    (thread := threading.Thread(target=lambda: seen.append(torch.get_num_threads()))).start()
    thread.join()
    assert seen == [torch.get_num_threads()] == [threads]


def test_recall_counts_any_of_a_pictures_captions():
    images = torch.eye(3)
    texts = torch.tensor([[0.9, 0, 0], [0.1, 0.8, 0], [0, 0.5, 0], [0, 0, 1]])
    found = recall(images, texts, torch.tensor([[0, 1], [0, 0], [1, 2], [2, 3]]))
    assert found["text_to_image"] == {"1": 0.75, "5": 1, "10": 1}
    assert found["image_to_text"]["1"] == pytest.approx(2 / 3)
