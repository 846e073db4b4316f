"""Real weights, against the libraries that they were published for."""

from unittest.mock import Mock

import open_clip
import pytest
import timm
import torch
import transformers

import vmt
from tests.helpers import CLIP_B32, SIGLIP, SIGLIP2, SWIN_T, VIT_S, gap, photos
from vmt.hub.loading import locate

pytestmark = pytest.mark.hub

REGISTERS = "facebook/dinov2-with-registers-small"
TEXTS = [
    *("a photo of a cat.", "", "  Ünïcödé   CAFÉ\tnaïve\n", "cafe\u0301 ﬁsh “quoted” it’s", "🐶 in the ❄️ 雪"),
    *("fish &amp; chips &amp;lt;3", "a/b <c> d_e 3.14 don't!", "cafÃ© ΟΔΟΣ", "word " * 200, "!!!", "x\xa0y\u200bz"),
]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.hub(VIT_S)
def test_timms_vit():
    ours, theirs = vmt.load(VIT_S), timm.create_model(f"hf-hub:{VIT_S}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    pixels = torch.stack([prepare(photo) for photo in photos()])
    assert torch.equal(ours.processor.images(photos()), pixels)
    assert gap(ours(pixels), theirs(pixels)) < 1e-4
    assert gap(vmt.optimize(ours, "exact")(pixels), theirs(pixels)) < 1e-4
    assert not ours.training
    assert ours.card.labels[134] == ours.card.labels[517] == "crane"


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "facebook/dinov2-small", REGISTERS, SWIN_T])
def test_transformers_image_models(name):
    ours = vmt.load(name)
    kind = transformers.AutoModelForImageClassification if ours.card.labels else transformers.AutoModel
    prepare = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pixels = prepare(photos(), return_tensors="pt").pixel_values
    assert gap(ours.processor.images(photos()), pixels) < 1e-6
    other = {"interpolate_pos_encoding": True} if "google" in name else {}
    for inputs, options in ((pixels, {}), (torch.randn(1, 3, 250, 301), other)):
        theirs = kind.from_pretrained(name)  # their Swin remembers the last input's size
        expected = theirs(inputs, **options)["logits" if ours.card.labels else "pooler_output"]
        assert gap(ours(inputs), expected) < 1e-4
        assert gap(vmt.optimize(ours, "exact")(inputs), expected) < 1e-4
    assert ours.card.label_ids[:1] == (["n01440764"] if ours.card.labels else [])


def check_towers(ours, pixels, ids, images, texts):
    assert gap(ours.processor.images(photos()), pixels) < 1e-6
    assert ours.processor.texts(TEXTS).tolist() == ids.tolist()
    for model in (ours, vmt.optimize(ours, "exact")):
        assert gap(model.encode_image(pixels), images) < 1e-4
        assert gap(model.encode_text(ids), texts) < 1e-4


def test_open_clips_clip(caplog):
    theirs, _, prepare = open_clip.create_model_and_transforms(f"hf-hub:{CLIP_B32}")
    pixels, ids = torch.stack([prepare(photo) for photo in photos()]), open_clip.tokenize(TEXTS)
    images, texts = (theirs.eval().encode_image(pixels, normalize=True), theirs.encode_text(ids, normalize=True))
    ours = vmt.load(CLIP_B32)
    check_towers(ours, pixels, ids, images, texts)
    assert "cut to the model's 77 tokens" in caplog.text
    assert (ours.processor.texts("a <|endoftext|> b") == 49407).sum() == 1


def test_transformers_siglip():
    prepare = transformers.AutoImageProcessor.from_pretrained(SIGLIP, backend="pil")
    tokenize = transformers.SiglipTokenizer.from_pretrained(SIGLIP)
    pixels = prepare(photos(), return_tensors="pt").pixel_values
    ids = tokenize(TEXTS, padding="max_length", truncation=True, return_tensors="pt").input_ids
    expected, ours = transformers.AutoModel.from_pretrained(SIGLIP)(ids, pixels), vmt.load(SIGLIP)
    check_towers(ours, pixels, ids, expected.image_embeds, expected.text_embeds)
    assert gap(ours(pixels, ids), expected.logits_per_image) < 1e-4

    prompts = ours.processor.texts(["a photo of a pagoda.", "a photo of a flower."])
    result = vmt.ZeroShotClassifier(["pagoda", "flower"], ours, mode="exact", multi_label=True)(photos()[0])[0]
    assert result.labels[0].score == pytest.approx(ours(pixels[:1], prompts)[0, 0].sigmoid().item(), rel=1e-2)


def test_transformers_siglip_2():
    prepare, ours = transformers.AutoProcessor.from_pretrained(SIGLIP2, backend="pil"), vmt.load(SIGLIP2)
    texts = [*TEXTS, "一朵花", "Eine Blume"]
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
    inputs = prepare(photos(), list(map(str.lower, texts)), **options)
    assert ours.processor.texts(texts).tolist() == inputs.input_ids.tolist()
    assert "parsed" not in vars(ours.tokenizer)
    expected = transformers.AutoModel.from_pretrained(SIGLIP2)(inputs.input_ids[-2:], inputs.pixel_values)
    assert gap(ours(ours.processor.images(photos()), inputs.input_ids[-2:]), expected.logits_per_image) < 1e-4

    temple, flower = vmt.ZeroShotClassifier(["Blume", "潜水艇"], SIGLIP2, allow_none=True)(photos())
    assert (temple.labels[0].label, flower.labels[0].label) == ("none of these", "Blume")
    assert temple.fit < 0.5 < flower.fit
    assert flower.labels[0].score > 0.99


@pytest.mark.hub(VIT_S)
def test_a_name_of_timms_and_a_commit():
    commit = locate(VIT_S).folder.name
    assert locate(VIT_S.removeprefix("timm/")).folder == locate(f"{VIT_S}@{commit}").folder == locate(VIT_S).folder
    assert locate("vit_small_patch16_224").name == VIT_S


@pytest.mark.parametrize("name", [VIT_S, SWIN_T, CLIP_B32, SIGLIP, "facebook/detr-resnet-50", "google-t5/t5-small"])
def test_once_cached_a_model_needs_no_network(name, monkeypatch, tmp_path):
    card = vmt.load(name).card
    monkeypatch.setattr("huggingface_hub.hf_hub_download", pytest.fail)
    monkeypatch.setattr("huggingface_hub.model_info", pytest.fail)
    assert vmt.load(name).card == card
    monkeypatch.setenv("VMT_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.model_info", Mock(side_effect=OSError("no network")))
    assert vmt.load(name).card == card
    if name == VIT_S:
        assert vmt.load(name).card.labels[0].startswith("tench")


@pytest.mark.parametrize(
    ("model", "flags", "top1", "top5"),
    [
        (VIT_S, [], 86.8, 98.0),
        (CLIP_B32, ["--labels", "imagenet", "--templates", "a photo of a {}."], 64.0, 87.4),
    ],
)
def test_accuracy_is_the_references(model, flags, top1, top5, real_data, cli):
    (found,) = cli("eval", real_data / "imagenet-500", "--json", "--model", model, *flags).lines
    assert found["count"] == 500
    assert (100 * found["top1"], 100 * found["top5"]) == pytest.approx((top1, top5), abs=0.601)
