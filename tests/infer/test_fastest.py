import pytest
import torch

import vmt
from tests.helpers import CLIP_B32, SWIN_T, VIT_S, gap, noise, photos, scrambled, tiny_clip
from vmt.data.io.walk import walk
from vmt.passes import slicing
from vmt.passes.merging import merge_alike, merge_tokens
from vmt.passes.rewrite import twin


def test_merging_keeps_the_prefix_and_the_weighted_sum():
    x, sizes = torch.randn(3, 21, 8), torch.randint(1, 4, (3, 21)).float()
    x[:, 2] = x[:, 9]
    merged, totals, went = merge_alike(x, x, sizes, 5, prefix=2)
    assert merged.shape == (3, 16, 8)
    assert torch.equal(merged[:, :2], x[:, :2])
    assert torch.equal(went[:, 2], went[:, 9])
    assert gap((merged * totals[..., None]).sum(1), (x * sizes[..., None]).sum(1)) < 1e-5


@pytest.mark.parametrize("pool", ["token", "average", "attention"])
def test_merging_equal_patches_changes_nothing(pool):
    model = scrambled(vmt.create("vit_micro", pool=pool, positions="learned", image_size=128))
    model.stack.positions.table.data.zero_()
    pixels, merging, lengths = torch.ones(2, 3, 128, 128), twin(model), []
    pixels[:, :, :32] = torch.randn(2, 3, 32, 128)
    merge_tokens(merging, 0.2)
    merging.stack.blocks[-1].register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    assert gap(merging(pixels), model(pixels)) < 1e-4
    assert gap(merging.tokens(pixels), model.tokens(pixels)) < 1e-4
    assert max(lengths) < 140


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_slices_sizes_and_batch_mates_change_nothing(preset, monkeypatch):
    monkeypatch.setattr(slicing, "_VALUES_PER_CORE", 2000)
    model = scrambled(vmt.create(preset))
    exact, fastest = (vmt.optimize(model, mode) for mode in ("exact", "fastest"))
    for side in (32, 96, 32):
        pixels = torch.randn(5, 3, side, side)
        assert gap(exact(pixels), model(pixels)) < 1e-4
        assert gap(fastest(pixels)[3:4], fastest(pixels[3:4])) < 0.02


@pytest.mark.parametrize(
    "make", [lambda: vmt.create("vit_micro", width=256, image_size=128), lambda: tiny_clip(**{"image.width": 256})]
)
def test_an_int8_model_saves_at_a_quarter_and_loads_again(make, tmp_path):
    model, pictures = scrambled(make(), 0.01), [noise(seed) for seed in range(4)]
    pixels = model.processor.images(pictures)
    fast = vmt.optimize(model, "fastest", calibration=pixels)
    vmt.save(model, tmp_path / "plain")
    scrambled(model)  # training on must not reach what is saved
    vmt.save(fast, tmp_path / "fast")
    plain, small = ((tmp_path / name / "model.safetensors").stat().st_size for name in ("plain", "fast"))
    assert small < 0.3 * plain
    for found in (vmt.load(tmp_path / "fast").encode_image(pixels), vmt.Embedder(tmp_path / "fast").images(pictures)):
        assert (found * fast.encode_image(pixels)).sum(1).min() > 0.998


def test_calibration_holds_merging_back_where_it_hurts():
    model = scrambled(vmt.create("vit_micro", image_size=128, pool="token", attention_scale=3.0), 0.2)
    assert vmt.optimize(model, "fastest").card.merged_share == 0.15
    assert vmt.optimize(model, "fastest", calibration=torch.randn(4, 3, 128, 128)).card.merged_share < 0.15


@pytest.mark.hub
@pytest.mark.parametrize("name", [VIT_S, SWIN_T, CLIP_B32])
def test_pretrained_models_stay_close(name):
    expected, found = (vmt.Embedder(name, mode, "cpu").images(photos()) for mode in ("exact", "fastest"))
    assert (expected * found).sum(1).min() > 0.95


@pytest.mark.hub
def test_the_top_label_stays_on_real_photos(real_data):
    paths = list(walk(real_data / "imagenet-500"))[::5]
    exact, fastest = (
        [each.labels[0].id for each in vmt.Classifier(VIT_S, mode, "cpu")(paths)] for mode in ("exact", "fastest")
    )
    assert sum(map(str.__eq__, exact, fastest)) >= 90
