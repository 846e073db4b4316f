"""Exports, run by ONNX Runtime and by transformers from their files alone."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import vmt
from tests.helpers import CLIP_B32, ROOT, SIGLIP, SWIN_T, VIT_S, gap, photos, scrambled, tiny_clip
from vmt.models.base import Config, EntryPoint, Model

TEXTS = ["A dog runs through the snow.", "two cats", "What a long and winding sentence this one is"]


def run_onnx(path, **inputs):
    outputs = onnxruntime.InferenceSession(path).run(None, {name: each.numpy() for name, each in inputs.items()})
    return torch.from_numpy(outputs[0])


@pytest.mark.parametrize("preset", ["vit_micro", "swin_micro", "detr_micro"])
def test_onnx_takes_any_batch_of_pictures(preset, cli, tmp_path):
    model = scrambled(vmt.create(preset, num_classes=3), 0.02)
    vmt.save(model, tmp_path / "model")
    (line,) = cli("export", "--model", tmp_path / "model", "--out", tmp_path / "out", "--json").lines
    assert line["files"] == ["labels.json", "model.onnx", "preprocessing.json"]
    assert 0 < line["difference"] < 1e-4
    size = json.loads((tmp_path / "out/preprocessing.json").read_text())["image"]["size"]
    for batch in (1, 5):
        pixels = torch.randn(batch, 3, *size)
        expected = model(pixels).logits if preset == "detr_micro" else model(pixels)
        assert gap(run_onnx(tmp_path / "out/model.onnx", pixels=pixels), expected) < 1e-4


def test_onnx_has_both_towers(tmp_path):
    model = tiny_clip(**{"image.depth": 1, "image.pool": "token"})
    vmt.export(model, tmp_path)
    pixels = model.processor.images(photos())
    assert gap(run_onnx(tmp_path / "image.onnx", pixels=pixels), model.encode_image(pixels)) < 1e-4
    for texts in (["red"], ["a blue thing", "red", "a photo", "green"]):
        ids = model.processor.texts(texts)
        assert gap(run_onnx(tmp_path / "text.onnx", ids=ids), model.encode_text(ids)) < 1e-4


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("bert_tiny", {"num_classes": 3, "pool": "token"}),
        ("gpt_tiny", {}),
        ("transformer_tiny", {"positions": "relative"}),
    ],
)
def test_onnx_takes_any_length_of_text(preset, changes, tmp_path):
    model = scrambled(vmt.create(preset, depth=1, vocabulary=50, **changes))
    vmt.export(model, tmp_path)
    for shape in ((1, 1), (4, 33)):
        inputs = {"ids": torch.randint(1, 50, shape)}
        inputs |= {"target": torch.randint(1, 50, (shape[0], 6))} if preset == "transformer_tiny" else {}
        assert gap(run_onnx(tmp_path / "model.onnx", **inputs), model(*inputs.values())) < 1e-4


def test_a_model_of_any_kind_is_exported_by_its_entry_points(tmp_path):
    class Forecaster(Model):
        def __init__(self):
            super().__init__(vmt.create("vit_micro").config)
            self.ahead = torch.nn.Linear(12, 3)

        def forecast(self, series):
            return self.ahead(series)

        def entry_points(self):
            return {"forecast": EntryPoint("forecast", ("series",), ("values",))}

        def example_inputs(self, batch):
            return {"series": torch.randn(batch, 12)}

    model, series = Forecaster(), torch.randn(5, 12)
    vmt.export(model, tmp_path)
    assert gap(run_onnx(tmp_path / "forecast.onnx", series=series), model.forecast(series)) < 1e-4
    with pytest.raises(vmt.VmtError, match="flamingo model cannot be exported"):
        vmt.export(vmt.create("flamingo_micro"), tmp_path / "other")


def test_inference_and_passes_never_ask_for_a_family():
    def below(kind):
        return [name for each in kind.__subclasses__() for name in (each.__name__, *below(each))]

    asking = rf"(isinstance\([^()]*|type\(\w+\) is (not )?)\b({'|'.join(below(Model) + below(Config))})\b"
    for path in (*ROOT.glob("vmt/infer/*.py"), *ROOT.glob("vmt/passes/*.py")):
        assert not re.search(asking, path.read_text()), path


def test_int8_onnx_is_small_and_replaces_only_an_export(tmp_path):
    model = scrambled(vmt.create("vit_micro", width=128, depth=2, num_classes=3), 0.02)
    vmt.export(model, tmp_path, "transformers")
    assert 1e-4 < vmt.export(model, tmp_path, mode="fastest").difference < 0.1
    assert (tmp_path / "model.onnx").stat().st_size < 2 * sum(each.numel() for each in model.parameters())
    assert not (tmp_path / "config.json").exists()
    vmt.save(model, tmp_path / "own")
    with pytest.raises(vmt.VmtError, match="model.safetensors of something else"):
        vmt.export(model, tmp_path / "own", "transformers")
    assert sorted(path.name for path in (tmp_path / "own").iterdir()) == ["card.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": "rotary"}, "no rotary positions"),
        ({"attention_scale": 1.0}, "is off by"),
        ({"gated_mlp": True}, "no place"),
    ],
)
def test_an_export_that_would_differ_fails_and_writes_nothing(changes, message, tmp_path):
    with pytest.raises(vmt.VmtError, match=message):
        vmt.export(scrambled(vmt.create("vit_micro", **changes)), tmp_path, "transformers")
    assert not list(tmp_path.iterdir())


def theirs(folder):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not [name for name in (*report["missing_keys"], *report["unexpected_keys"]) if "pooler" not in name]
    return model.eval()


@pytest.mark.parametrize(
    "source",
    [
        "vit_micro",
        "swin_micro",
        *(pytest.param(name, marks=pytest.mark.hub) for name in (VIT_S, SWIN_T, "facebook/dinov2-small")),
    ],
)
@torch.no_grad()
def test_transformers_runs_models_of_pictures(source, tmp_path):
    model = vmt.load(source) if "/" in source else scrambled(vmt.create(source, num_classes=4))
    if source == VIT_S:  # as --image-size leaves it
        model.update_card(image=model.card.image.at(128))
    vmt.export(model, tmp_path, "transformers")
    prepare = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    square = photos()[0].crop((0, 0, 400, 400))  # of an odd margin, the libraries crop different pixels
    pixels, other = prepare(square, return_tensors="pt").pixel_values, theirs(tmp_path)
    found = other(pixels)
    assert gap(found.logits if model.card.labels else found.pooler_output, model(pixels)) < 1e-4
    assert gap(pixels, model.processor.images(square)) < 1e-5
    assert not model.card.labels or list(other.config.id2label.values()) == model.card.labels


@pytest.mark.hub
@pytest.mark.parametrize("source", [CLIP_B32, SIGLIP])
@torch.no_grad()
def test_transformers_runs_two_towers(source, tmp_path):
    model = vmt.load(source)
    vmt.export(model, tmp_path, "transformers")
    tokenize = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids, pixels = tokenize(TEXTS, padding="max_length", return_tensors="pt").input_ids, model.processor.images(photos())
    found = theirs(tmp_path)(input_ids=ids, pixel_values=pixels).logits_per_image
    assert gap(found, model(pixels, model.processor.texts(TEXTS))) < 1e-4


@pytest.mark.hub
@pytest.mark.parametrize(
    ("source", "classes"),
    [
        ("distilbert/distilbert-base-uncased", 0),
        ("distilbert/distilbert-base-uncased", 3),
        ("google-bert/bert-base-uncased", 3),
        ("distilbert/distilgpt2", 0),
        ("google-t5/t5-small", 0),
        ("google/flan-t5-small", 0),
    ],
)
@torch.no_grad()
def test_transformers_runs_models_of_text(source, classes, tmp_path):
    model = vmt.load(source)
    if classes:
        model.relabel(["a", "b", "c"], ["a", "b", "c"])
        scrambled(model.head)
    vmt.export(model, tmp_path, "transformers")
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[:1], return_tensors="pt").input_ids
    target = [ids[:, :4]] if "t5" in source else []
    found = theirs(tmp_path)(ids, **dict(zip(["decoder_input_ids"], target, strict=False))).logits
    assert gap(found, model(model.processor.texts(TEXTS[:1]), *target)) < 1e-4


@torch.no_grad()
def test_transformers_runs_bart(tmp_path):
    sizes = {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    original = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=50, d_model=16, **sizes))
    scrambled(original).save_pretrained(tmp_path / "in")
    vmt.export(tmp_path / "in", tmp_path / "out", "transformers")
    ids = torch.randint(3, 50, (2, 7))
    np.testing.assert_array_equal(theirs(tmp_path / "out")(ids).logits, original(ids).logits)
