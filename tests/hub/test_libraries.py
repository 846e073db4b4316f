"""A sample of timm's and open_clip's families. `python -m benchmarks.checkpoints` tries them all."""

import json

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import vmt
from benchmarks.checkpoints import compare_open_clip, compare_timm
from tests.helpers import edit, gap, photos, scrambled
from vmt.hub.formats.timm import vit
from vmt.nn.foreign import Foreign

THIN = {"depth": 1, "embed_dim": 96}
SWIN = {"embed_dim": 24, "depths": [2, 2, 1, 1], "num_heads": [1, 2, 2, 4]}


@pytest.mark.parametrize(
    ("name", "arguments", "native"),
    [
        ("eva02_tiny_patch14_224", THIN, True),
        ("eva02_base_patch16_clip_224", THIN, True),
        ("vit_pe_core_tiny_patch16_384", THIN, True),
        ("vit_pe_spatial_tiny_patch16_512", THIN, True),
        ("vit_small_patch16_dinov3", THIN, True),
        ("vit_small_plus_patch16_dinov3_qkvb", THIN, True),
        ("vit_base_patch16_siglip_224", THIN, True),
        ("vit_base_patch32_siglip_gap_256", THIN, True),
        ("swinv2_base_window12to16_192to256", SWIN, True),
        ("swin_tiny_patch4_window7_224", SWIN | {"global_pool": "max"}, False),
        ("vit_tiny_patch16_224", THIN | {"qk_norm": True}, False),
        ("deit_tiny_distilled_patch16_224", THIN, False),
        ("test_convnext", {}, False),
        ("test_efficientnet", {"global_pool": "catavgmax"}, False),
        ("mobilenetv3_small_050", {}, False),
    ],
)
def test_timm(name, arguments, native, tmp_path):
    found = compare_timm(tmp_path, name, **arguments)
    assert found["native"] == native
    assert max(found["gap"], found["after"]) < 1e-5


def test_what_a_name_tells_is_what_timm_builds():
    """For every size of the families that the core covers, as the test above builds only the smallest."""
    for name in filter(lambda name: vit.recognise(name, {}), timm.list_models()):
        with torch.device("meta"):
            theirs, ours = timm.create_model(name, depth=1), vit.recognise(name, {})
        block = theirs.blocks[0]
        assert (block.attn.num_heads, block.norm1.eps) == (ours["heads"], ours.get("norm_eps", 1e-6)), name
        assert {"avg": "average", "map": "attention"}.get(theirs.global_pool, "token") == ours["pool"], name
        assert ("tanh" in type(block.mlp.act).__name__.lower()) == (ours.get("activation") == "gelu_tanh"), name
        if "pairs" in ours:
            assert (theirs.rope.grid_offset, theirs.rope.ref_feat_shape[0]) == ours["rope_grid"][:2], name


@pytest.mark.parametrize(
    ("name", "changes", "native"),
    [
        ("ViT-S-32-alt", {"prepare": {"resize_mode": "longest", "fill_color": 90}}, True),
        ("PE-Core-T-16-384", {}, True),
        ("MobileCLIP-S1", {"timm_model_name": "test_convnext", "image_size": 64}, False),
        ("coca_ViT-B-32", {"width": 64}, False),
    ],
)
def test_open_clip(name, changes, native, tmp_path):
    found = compare_open_clip(tmp_path, name, **changes)
    assert found["native"] == native
    assert max(found["gap"], found["after"]) < 1e-5
    vmt.ZeroShotClassifier(["a", "b"], tmp_path).save(tmp_path / "labels")
    assert len(vmt.Classifier(tmp_path / "labels")(photos()[0])[0].labels) == 2


@pytest.fixture
def convnet(tmp_path):
    theirs = scrambled(timm.create_model("test_efficientnet", num_classes=3))
    save_for_hf(theirs, tmp_path / "timm", {"label_names": {"2": "c", "0": "a", "1": "b"}}, safe_serialization=True)
    return tmp_path / "timm"


@pytest.mark.parametrize(
    "change",
    [
        {"crop_mode": "border"},
        {"crop_pct": 1.15},
        {"crop_mode": "squash"},
        {"input_size": [3, 96, 131]},
        {"mean": [0.4]},
    ],
)
def test_timms_preprocessing(change, convnet):
    about = json.loads((convnet / "config.json").read_text())["pretrained_cfg"] | change
    edit(convnet / "config.json", pretrained_cfg=about)
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=about))
    assert gap(vmt.load(convnet).processor.images(photos()), torch.stack(list(map(prepare, photos())))) < 1e-6


@pytest.mark.parametrize(
    "change",
    [
        {"model_args": {"checkpoint_path": "weights.pt"}},
        {"model_args": {"pretrained": True}},
        {"architecture": "local-dir:other"},
        {"model_args": {"no_such_setting": 1}},
    ],
)
def test_a_config_cannot_make_timm_open_files(change, convnet):
    edit(convnet / "config.json", **change)
    with pytest.raises(vmt.VmtError, match="checkpoint_path|pretrained|no architecture|no_such_setting"):
        vmt.load(convnet)


def test_a_wrapped_model_does_what_ours_do(convnet, colours, tmp_path):
    assert vmt.load(convnet).card.labels == ["a", "b", "c"]
    run = vmt.finetune(colours, init=convnet, out=tmp_path / "run", lr=3e-3, image_size=64, checkpointing=True)
    assert vmt.evaluate(run.best, colours)["top1"] > 0.9
    assert vmt.export(run.best, tmp_path / "onnx").difference < 1e-4
    index, photo = vmt.Index(tmp_path / "index", run.best), colours / "red/0.png"
    index.update(colours)
    assert index.search(image=photo, top=1)[0].path == str(photo)
    vmt.save(vmt.optimize(vmt.load(run.best), "fastest"), tmp_path / "small")
    assert vmt.Classifier(tmp_path / "small")(photo)[0].labels[0].label == "red"
    with pytest.raises(vmt.VmtError, match="LoRA adapts Transformer blocks"):
        vmt.add_adapters(vmt.load(convnet))


def test_half_precision_is_used_only_where_it_keeps_the_outputs():
    def prepared(offset):
        network = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8))
        torch.nn.init.constant_(network[0].bias, offset)
        (holder := Foreign(network, lambda: torch.randn(2, 8))).prepare(torch.bfloat16)
        return holder.dtype

    assert (prepared(0.0), prepared(100.0)) == (torch.bfloat16, torch.float32)


def test_every_backbone_gives_its_feature_maps(convnet, tmp_path):
    pixels = torch.randn(1, 3, 224, 224)
    for name, arguments in (("vit_tiny_patch16_224", {"depth": 2}), ("swin_tiny_patch4_window7_224", SWIN)):
        theirs = scrambled(timm.create_model(name, **arguments))
        save_for_hf(theirs, tmp_path / name, model_args=arguments, safe_serialization=True)
        expected = theirs.forward_intermediates(pixels, intermediates_only=True)
        for model in (ours := vmt.load(tmp_path / name), vmt.optimize(ours, "exact")):
            assert max(gap(*pair) for pair in zip(model.feature_maps(pixels), expected, strict=True)) < 1e-4
    assert [each.shape[2] for each in vmt.load(convnet).feature_maps(pixels)] == [112, 56, 28, 14, 7]
    assert len(vmt.create("clip_micro").feature_maps(pixels)) == 4
