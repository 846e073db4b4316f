"""Each key of transformers' files is honoured or refused: a changed value gives that library's output, or an error."""

import dataclasses
import json

import pytest
import torch
import torch.nn.functional as F
import transformers as T
from safetensors.torch import save_file

import vmt
from tests.helpers import edit, gap, photos, scrambled
from vmt.data.text import train_tokenizer
from vmt.hub.formats import write_transformers
from vmt.hub.formats.transformers.files import generation

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
IMAGE, TEXT = SMALL | {"image_size": 32, "patch_size": 8}, SMALL | {"vocab_size": 50, "max_position_embeddings": 32}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
GROUPED = TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
MODELS = {
    "ViTForImageClassification": IMAGE,
    "IJepaForImageClassification": IMAGE,
    "Dinov2ForImageClassification": IMAGE,
    "Dinov2WithRegistersForImageClassification": IMAGE,
    "DINOv3ViTModel": IMAGE | {"num_register_tokens": 2},
    "SwinForImageClassification": SWIN,
    "Swinv2ForImageClassification": SWIN | {"pretrained_window_sizes": [0, 0]},
    "BertForSequenceClassification": TEXT,
    "DistilBertForSequenceClassification": {"vocab_size": 50, "dim": 32, "hidden_dim": 48, "n_layers": 1, "n_heads": 2},
    "GPT2LMHeadModel": {"vocab_size": 50, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32},
    "T5ForConditionalGeneration": {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1},
    "BartForConditionalGeneration": BART | {"vocab_size": 50, "max_position_embeddings": 32},
    "LlamaForCausalLM": GROUPED,
    "Qwen2ForCausalLM": GROUPED,
    "Qwen3ForCausalLM": GROUPED | {"head_dim": 16},
}
IDS = torch.tensor([[5, 9, 7, 30, 11, 12, 4, 8, 20, 21]])


def saved(kind, folder, **changes):
    kind = getattr(T, kind)
    theirs = scrambled(kind(kind.config_class(**MODELS[kind.__name__] | changes)), 0.2)
    theirs.save_pretrained(folder)
    return theirs


@torch.no_grad()
def their_output(theirs, pixels):
    if theirs.main_input_name == "pixel_values":
        output = theirs(pixels)
        return output.get("logits", output.get("pooler_output"))
    if not theirs.config.is_encoder_decoder:
        return theirs(IDS).logits
    return theirs(IDS, decoder_input_ids=IDS).logits


def our_output(ours, pixels):
    return ours(pixels) if ours.inputs == ("image",) else ours(IDS, IDS) if ours.can("translate") else ours(IDS)


def other_values(name, value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [2 * value or 1, *[[value, value]] * (name in ("patch_size", "image_size"))]
    if isinstance(value, float):
        return [2 * value or 0.1]
    if isinstance(value, str) and "act" in name:
        return ["relu", "gelu_new", "mish"]
    return {"feed_forward_proj": ["gated-gelu", "gated-silu"], "n_inner": [24]}.get(name, [])


@pytest.mark.parametrize("kind", MODELS)
def test_every_key_of_a_config_is_honoured_or_refused(kind, tmp_path):
    config = saved(kind, tmp_path).config
    own = {each.name for each in dataclasses.fields(config)} - {
        each.name for each in dataclasses.fields(T.PreTrainedConfig)
    }
    changes = [{name: other} for name in sorted(own) for other in other_values(name, getattr(config, name, None))]
    honoured = []
    for change in [{}, *changes]:
        pixels = torch.randn(2, 3, *[64 if change == {"image_size": 64} else 32] * 2)
        try:
            expected = their_output(saved(kind, tmp_path, **change), pixels)
        except Exception:  # their library does not take it either
            assert change
            continue
        try:
            ours = vmt.load(tmp_path)
        except vmt.VmtError as error:
            assert change, error
            assert any(str(each) in str(error) for pair in change.items() for each in pair), change
            continue
        for model in (ours,) if change else (ours, vmt.optimize(ours, "exact")):
            assert gap(our_output(model, pixels), expected) < 1e-4, change
        honoured.append(change)
    assert len(honoured) > len(changes) / 2


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "default", "rope_theta": 50.0},
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        {"rope_type": "yarn", "factor": 4.0, "beta_fast": 2},
    ],
)
@pytest.mark.parametrize("older", [False, True])
def test_rope_settings(rope, older, tmp_path):
    rope = {"rope_theta": 20.0} | rope | ({"original_max_position_embeddings": 16} if len(rope) > 2 else {})
    theirs = saved("LlamaForCausalLM", tmp_path, rope_parameters=dict(rope), head_dim=16)
    if older:
        edit(tmp_path / "config.json", rope_parameters=None, rope_theta=rope.pop("rope_theta"), rope_scaling=rope)
    vmt.save(vmt.load(tmp_path), tmp_path / "ours")
    assert gap(vmt.load(tmp_path / "ours")(IDS), theirs(IDS).logits) < 1e-5


@pytest.mark.parametrize(
    "change",
    [
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
        {"quantization_config": {"quant_method": "gptq"}},
        {"auto_map": {"AutoModel": "code.Model"}},
        {"architectures": ["LlamaForSequenceClassification"]},
    ],
)
def test_a_model_is_refused_before_its_weights_are_read(change, tmp_path):
    saved("LlamaForCausalLM", tmp_path)
    edit(tmp_path / "config.json", **change)
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(vmt.VmtError, match="dynamic|quantization_config|auto_map|SequenceClassification"):
        vmt.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("ViT", "CLIP", "Bit", "DeiT", "Beit", "Siglip", "ConvNext")),
        ("ViT", {"size": 40, "image_mean": [0.1, 0.2, 0.3], "resample": 3}),
        ("ViT", {"size": [40, 48], "do_rescale": False}),
        ("ViT", {"rescale_factor": 1 / 127.5, "do_normalize": False}),
        ("ViT", {"size": 48, "do_center_crop": True, "crop_size": {"height": 33, "width": 40}}),
        ("CLIP", {"size": 41, "crop_size": 32}),
        ("CLIP", {"size": {"shortest_edge": 31}, "crop_size": 40}),
        ("ConvNext", {"size": 64, "crop_pct": 0.9}),
    ],
)
def test_image_processors(kind, settings, tmp_path):
    saved("ViTForImageClassification", tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"feature_extractor_type": f"{kind}FeatureExtractor"} | settings)
    )
    theirs = getattr(T, f"{kind}ImageProcessorPil").from_pretrained(tmp_path)
    assert gap(vmt.load(tmp_path).processor.images(photos()), theirs(photos(), return_tensors="pt").pixel_values) < 1e-5


def test_preprocessing_is_never_guessed(tmp_path):
    saved("SwinForImageClassification", tmp_path)
    with pytest.raises(vmt.VmtError, match="no preprocessor_config.json"):
        vmt.Classifier(tmp_path)(photos())
    for settings in ({"size": {"longest_edge": 40}}, {"image_processor_type": "DonutImageProcessor"}, {"do_pad": True}):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
        with pytest.raises(vmt.VmtError, match=next(iter(settings))):
            vmt.load(tmp_path)


def test_one_output_is_a_sigmoid_and_regression_is_no_classifier(tmp_path):
    T.ViTImageProcessorPil(size=32).save_pretrained(tmp_path)
    theirs = saved("ViTForImageClassification", tmp_path, num_labels=1)
    expected = theirs(vmt.load(tmp_path).processor.images(photos())).logits.sigmoid()[:, 0].tolist()
    assert [it.labels[0].score for it in vmt.Classifier(tmp_path, "exact")(photos())] == pytest.approx(expected, 1e-4)
    edit(tmp_path / "config.json", problem_type="regression")
    vmt.save(vmt.load(tmp_path), tmp_path / "ours")
    with pytest.raises(vmt.VmtError, match="regression"):
        vmt.Classifier(tmp_path / "ours")


def test_siglip_for_any_shape(tmp_path):
    config = T.Siglip2Config(text_config=TEXT, vision_config=SMALL | {"patch_size": 8, "num_patches": 36})
    (theirs := scrambled(T.Siglip2Model(config), 0.2)).save_pretrained(tmp_path)
    (prepare := T.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=40)).save_pretrained(tmp_path)
    pictures = [*photos(), photos()[0].resize((300, 20)), photos()[0].rotate(9)]
    expected = theirs(IDS, **prepare(pictures, return_tensors="pt"))
    assert gap(vmt.Embedder(tmp_path, "exact").images(pictures), expected.image_embeds) < 1e-4
    ours = vmt.load(tmp_path)
    assert gap(ours(ours.processor.images(pictures), IDS), expected.logits_per_image) < 1e-4


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe", "café", "Café", "Cafe", "雪", "人", "##人", "a"]


@pytest.mark.parametrize("with_json", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"strip_accents": False}, {"do_lower_case": False, "strip_accents": True}, {"tokenize_chinese_chars": False}],
)
def test_a_word_lists_settings(settings, with_json, tmp_path):
    saved("BertForSequenceClassification", tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    if with_json:
        T.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    text = "a Café 雪人"
    assert (
        vmt.load(tmp_path).processor.texts(text)[0].tolist()
        == T.AutoTokenizer.from_pretrained(tmp_path)(text).input_ids
    )


def test_another_tokenizer_is_not_taken_for_berts(tmp_path):
    saved("BertForSequenceClassification", tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(vmt.VmtError, match="BertJapaneseTokenizer"):
        vmt.load(tmp_path)


@pytest.mark.parametrize("prefix", [False, True])
def test_a_tokenizer_from_its_merges(prefix, tmp_path):
    made = train_tokenizer(["the cat sat, <|endoftext|>"] * 2, 300, "none").parsed
    saved("GPT2LMHeadModel", tmp_path, vocab_size=300)
    made.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"add_prefix_space": prefix}))
    expected = T.AutoTokenizer.from_pretrained(tmp_path)("cat sat 雪").input_ids
    assert vmt.load(tmp_path).processor.texts("cat sat 雪")[0].tolist() == expected


@pytest.mark.parametrize("pool", ["cls_token", "mean_tokens", "max_tokens", "lasttoken"])
def test_sentence_modules(pool, tmp_path):
    (theirs := scrambled(T.BertModel(T.BertConfig(**TEXT)), 0.2)).save_pretrained(tmp_path)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": False} | {f"pooling_mode_{pool}": True},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": {"max_seq_length": 12},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    save_file({"linear.weight": (weight := torch.randn(8, 32) / 9)}, tmp_path / "2_Dense/model.safetensors")
    if pool == "lasttoken":
        with pytest.raises(vmt.VmtError, match="pooling by lasttoken"):
            vmt.load(tmp_path)
        return
    states = theirs(IDS).last_hidden_state
    pooled = {"cls_token": states[:, 0], "mean_tokens": states.mean(1), "max_tokens": states.amax(1)}[pool]
    vmt.save(vmt.load(tmp_path), tmp_path / "ours")
    ours = vmt.optimize(vmt.load(tmp_path / "ours"), "exact")
    assert gap(ours.encode_text(F.pad(IDS, (0, 2))), F.normalize((pooled @ weight.T).tanh())) < 1e-4
    assert (ours.card.text.length, ours.embedding_width) == (12, 8)


def test_every_key_of_generation_is_known():
    """A key that a later transformers adds must be looked at."""
    read = ("max_length", "min_length", "do_sample", "temperature", "top_k", "top_p", "typical_p", "renormalize_logits")
    harmless = ("cache", "assistant", "output_", "compile", "token_id", "lookbehind", "lookup", "ngram_size", "return")
    harmless += ("use_mtp", "speculation", "batching", "low_memory", "chunk", "_from", "version", "remove_invalid")
    known = {*read, *generation._SEARCH, *generation._UNSET, *generation._UNSET_IN_SAMPLING, *generation._AT_ONE}
    others = {name for name in vars(T.GenerationConfig()).keys() - known if not any(it in name for it in harmless)}
    assert others <= {"diversity_penalty", "_commit_hash"}  # the first needs beam groups, which are refused


@pytest.fixture
def writer(tmp_path):
    theirs = saved("LlamaForCausalLM", tmp_path, vocab_size=260)
    (tmp_path / "tokenizer.json").write_bytes(train_tokenizer(["a"], 260, "none").content)
    return theirs


def test_a_checkpoint_that_asks_for_sampling_gets_it(writer, tmp_path):
    edit(tmp_path / "generation_config.json", do_sample=True, temperature=1.5, max_new_tokens=6)
    generate = vmt.Generator(tmp_path)
    assert generate.rules.sampling == (1.5, 50, 1.0)
    assert len(set(generate(["a b"] * 5))) > 1
    assert generate("a b", seed=1) == ["".join(generate.stream("a b", seed=1))]
    assert len({*generate(["a b"] * 3, beams=1), *generate("a b", temperature=0), *generate("a b", top_k=1)}) == 1
    edit(tmp_path / "generation_config.json", min_p=0.1)
    with pytest.raises(vmt.VmtError, match="min_p"):
        vmt.load(tmp_path)


@pytest.mark.parametrize(
    "settings", [{"max_length": 9}, {"max_new_tokens": 9, "num_beams": 3, "early_stopping": "never"}]
)
def test_generation_follows_the_checkpoint(settings, writer, tmp_path):
    edit(tmp_path / "generation_config.json", **settings)
    generate = vmt.Generator(tmp_path, "exact")
    prompts = [generate.prompt(text) for text in ("a b", "hello")]
    expected = [writer.generate(torch.tensor([ids]), **settings)[0, len(ids) :].tolist() for ids in prompts]
    assert generate.answer(prompts) == list(map(generate.tokenizer.decode, expected))


def test_large_weights_stay_in_their_precision(writer, tmp_path, monkeypatch):
    monkeypatch.setattr("vmt.passes.stored._FEWEST_WEIGHTS", 1000)
    writer.to(torch.bfloat16).save_pretrained(tmp_path)
    ours, expected = vmt.load(tmp_path), T.LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)(IDS).logits
    assert {each.dtype for each in ours.parameters() if each.ndim == 2} == {torch.bfloat16}
    for mode, tolerance in (("exact", 1e-5), ("balanced", 0.05), ("fastest", 0.2)):
        assert gap(vmt.optimize(ours, mode)(IDS), expected) < tolerance
    vmt.add_adapters(ours)
    vmt.save(ours, tmp_path / "adapter")
    assert gap(vmt.load(tmp_path / "adapter")(IDS), expected) < 1e-5
    assert (tmp_path / "adapter/model.safetensors").stat().st_size < 20_000
    assert gap(ours.float()(IDS), expected) < 1e-5


def test_a_llama_exports(writer, tmp_path):
    vmt.export(tmp_path, tmp_path / "out", "transformers")
    assert gap(T.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(IDS).logits, writer(IDS).logits) < 1e-5
    assert vmt.export(tmp_path, tmp_path / "onnx").difference < 1e-4


def test_a_bart_with_a_head_of_its_own_exports_with_its_embeddings(tmp_path):
    theirs = saved("BartForConditionalGeneration", tmp_path / "a")
    theirs.lm_head.weight = torch.nn.Parameter(torch.randn_like(theirs.lm_head.weight))
    theirs.save_pretrained(tmp_path / "a")
    (tmp_path / "b").mkdir()
    write_transformers(vmt.load(tmp_path / "a"), tmp_path / "b")
    again = T.BartForConditionalGeneration.from_pretrained(tmp_path / "b")
    assert gap(their_output(again, None), their_output(theirs, None)) < 1e-5
