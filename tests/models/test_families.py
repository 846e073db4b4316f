import pytest
import torch

import vmt
from tests.helpers import gap, scrambled, tiny_clip
from vmt.hub.weights import skeleton
from vmt.models import PRESETS


@pytest.mark.parametrize(
    ("preset", "millions"),
    [
        ("vit_ti16", 5.7),
        ("vit_s16", 22),
        ("vit_b16", 86.4),
        ("vit_l16", 304.1),
        ("swin_t", 28.3),
        ("swin_s", 49.6),
        ("swin_b", 87.8),
        ("clip_b32", 151.3),
    ],
)
def test_presets_have_the_published_sizes(preset, millions):
    assert sum(each.numel() for each in skeleton(PRESETS[preset]).parameters()) / 1e6 == pytest.approx(
        millions, abs=0.1
    )


@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "relative", "rotary"])
@pytest.mark.parametrize("pool", ["average", "token", "attention"])
def test_a_vit_takes_any_size_and_trains_every_weight(positions, pool):
    model = scrambled(vmt.create("vit_micro", positions=positions, pool=pool, num_classes=3, depth=2))
    for size in ((32, 32), (8, 8), (24, 75)):
        pixels = torch.randn(2, 3, *size)
        assert gap(model(pixels)[:1], model(pixels[:1])) < 1e-5
    model.train().patch_drop = 0.5
    model(pixels).square().sum().backward()
    assert [name for name, each in model.named_parameters() if each.grad is None] == []


@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "relative", "rotary"])
def test_patches_keep_their_places_when_others_are_dropped(positions):
    model = scrambled(vmt.create("vit_micro", positions=positions, pool="token"))
    pixels = torch.randn(2, 3, 32, 40)
    whole = model(pixels)
    model.train().patch_drop = 1e-6  # all stay, in a random order
    assert gap(model(pixels), whole) < 1e-5
    model.patch_drop = 0.75
    assert model.tokens(pixels).shape[1] == 1 + 5


def test_swin_takes_any_size_and_remembers_none():
    model, usual = scrambled(vmt.create("swin_t", width=24, depths=(2, 2, 2, 2))), torch.randn(1, 3, 224, 224)
    before = model(usual)
    with torch.inference_mode():
        for size in ((3, 3), (33, 250), (97, 61)):
            assert model(torch.randn(2, 3, *size)).isfinite().all()
    assert torch.equal(model(usual), before)
    maps = model.feature_maps(torch.randn(1, 3, 97, 61))
    assert [each.shape[1:] for each in maps] == [(24, 25, 16), (48, 13, 8), (96, 7, 4), (192, 4, 2)]
    maps[-1].sum().backward()  # with the windows that inference planned


@pytest.mark.parametrize("tower", ["vit_micro", "swin_micro"])
def test_any_image_tower_pairs_with_text(tower, tmp_path):
    model = tiny_clip(image=tower)
    vmt.save(model, tmp_path)
    loaded, pixels = vmt.load(tmp_path), torch.randn(2, 3, 32, 32)
    ids = loaded.processor.texts(["a red thing", "", "blue"])
    assert torch.equal(loaded(pixels, ids), model(pixels, ids))
    for rows in (model.encode_image(pixels), model.encode_text(ids)):
        assert torch.allclose(rows.norm(dim=1), torch.tensor(1.0))


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("vit_s61", {}, "did you mean"),
        ("vit_micro", {"dept": 2}, "did you mean 'depth'"),
        ("vit_micro", {"heads": 5}, "do not divide"),
        ("vit_micro", {"depth": 0}, "depth must be positive"),
        ("vit_micro", {"positions": "polar"}, "unknown position scheme"),
        ("vit_micro", {"depth": "deep"}, "depth must be"),
    ],
)
def test_a_wrong_config_says_why(preset, changes, message):
    with pytest.raises(vmt.VmtError, match=message):
        vmt.create(preset, **changes)
