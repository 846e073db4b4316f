"""Small random models, saved by the reference libraries; and our own folders."""

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from timm.models._hub import save_for_hf

import vmt
from tests.helpers import edit, gap, photos, scrambled, tiny_clip
from vmt.base.card import ImageInput

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL_SWIN = {"embed_dim": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 2, 4)}


def from_timm(folder, name, **arguments):
    theirs = scrambled(timm.create_model(name, num_classes=7, **arguments))
    save_for_hf(theirs, folder, model_args=arguments, safe_serialization=True)
    return vmt.load(folder), theirs


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_tiny_patch16_224", {"global_pool": "avg"}),
        ("vit_tiny_patch16_224", {"global_pool": "avg", "class_token": False, "num_heads": 4}),
        ("vit_small_patch32_384", {}),
        ("vit_base_patch32_clip_224", {}),
        ("vit_base_patch32_clip_quickgelu_224", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("deit3_small_patch16_224", {}),
        ("deit_tiny_patch16_224", {}),
        ("swin_tiny_patch4_window7_224", SMALL_SWIN),
        ("swin_base_patch4_window12_384", SMALL_SWIN),
    ],
)
def test_timms_layouts(name, arguments, tmp_path):
    ours, theirs = from_timm(tmp_path, name, **arguments, **({} if "swin" in name else {"depth": 2}))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    pixels = ours.processor.images(photos())
    assert gap(pixels, torch.stack([prepare(photo) for photo in photos()])) < 1e-6
    assert gap(ours(pixels), theirs(pixels)) < 1e-4


def test_from_equal_weights_swin_trains_as_timms_does(tmp_path):
    pair = from_timm(tmp_path, "swin_tiny_patch4_window7_224", drop_path_rate=0.0, **SMALL_SWIN)
    batches = [(torch.randn(2, 3, 224, 224), torch.randint(7, (2,))) for _ in range(20)]

    def losses(model):
        optimizer = torch.optim.AdamW(model.train().parameters(), 3e-4)
        for pixels, labels in batches:
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(pixels), labels)).backward()
            optimizer.step()
            yield loss.item()

    assert list(losses(pair[0])) == pytest.approx(list(losses(pair[1])), rel=1e-4)


@pytest.mark.parametrize("stated_end", [2, 98])
def test_transformers_clip(stated_end, tmp_path):
    config = transformers.CLIPConfig(
        text_config=SMALL | {"vocab_size": 99, "eos_token_id": stated_end, "bos_token_id": 97},
        vision_config=SMALL | {"image_size": 64, "patch_size": 16},
        projection_dim=24,
    )
    theirs = scrambled(transformers.CLIPModel(config))
    theirs.save_pretrained(tmp_path, max_shard_size="50KB")
    pixels, ids = torch.randn(2, 3, 64, 64), torch.tensor([[97, 5, 2, 98, 98, 98], [97, 5, 6, 7, 8, 98]])
    assert gap(vmt.load(tmp_path)(pixels, ids), theirs(ids, pixels).logits_per_image) < 1e-4


@pytest.fixture
def their_vit(tmp_path):
    config = transformers.ViTConfig(**SMALL, image_size=32, patch_size=8, id2label={0: "b", 1: "a"})
    theirs = scrambled(transformers.ViTForImageClassification(config))
    theirs.save_pretrained(tmp_path)
    return theirs


def test_a_tuned_transformers_vit_keeps_its_labels(their_vit, tmp_path):
    ours, pixels = vmt.load(tmp_path), torch.randn(2, 3, 32, 32)
    assert gap(ours(pixels), their_vit(pixels).logits) < 1e-4
    assert ours.card.labels == ours.card.label_ids == ["b", "a"]
    with pytest.raises(vmt.VmtError, match="another library's model"):
        vmt.save(ours, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_act": "mish"}, "mish"),
        ({"num_channels": 1}, "num_channels"),
        ({"model_type": "beit"}, "beit"),
        ({"num_hidden_layers": 1}, "unused weights"),
        ({"num_hidden_layers": 3}, "lacks the weights"),
        ({"image_size": 64}, "has the shape"),
    ],
)
def test_what_we_do_not_implement_is_named(changes, message, their_vit, tmp_path):
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(vmt.VmtError, match=message):
        vmt.load(tmp_path)


def test_pickles_are_never_opened(their_vit, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    torch.save(their_vit.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(vmt.VmtError, match="does not unpickle"):
        vmt.load(tmp_path)


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro"])
def test_a_folder_keeps_weights_preprocessing_and_labels(preset, tmp_path):
    model = scrambled(vmt.create(preset, num_classes=2, image_size=(32, 48)))
    image = ImageInput((32, 48), (40, 60), False, "bilinear", mean=(0.1, 0.2, 0.3))
    model.update_card(image=image, labels=["crane", "crane"], label_ids=["bird", "machine"])
    vmt.save(model.train(), tmp_path)
    vmt.save(vmt.load(tmp_path), tmp_path)  # over the very file that is mapped
    loaded = vmt.load(tmp_path)
    assert not loaded.training
    assert (loaded.config, loaded.card.image, loaded.card.label_ids) == (model.config, image, ["bird", "machine"])
    assert torch.equal(loaded(loaded.processor.images(photos())), model.eval()(model.processor.images(photos())))


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    vmt.save(tiny_clip(), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("vmt.hub.weights.save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        vmt.save(vmt.create("vit_micro"), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_damaged_older_newer_and_missing_folders_say_so(tmp_path):
    vmt.save(vmt.create("vit_micro"), tmp_path)
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(vmt.VmtError, match="model.safetensors is damaged"):
        vmt.load(tmp_path)
    edit(tmp_path / "card.json", format=1)
    with pytest.raises(vmt.VmtError, match="format 1, which this vmt no longer reads"):
        vmt.load(tmp_path)
    edit(tmp_path / "card.json", format=99)
    for source, message in ((tmp_path, "upgrade vmt"), (tmp_path / "no", "neither a folder"), ("vit_s16", "preset")):
        with pytest.raises(vmt.VmtError, match=message):
            vmt.load(source)
