"""Text models on real weights, against transformers."""

import pytest
import torch
import transformers

import vmt
from tests.helpers import gap, scrambled
from vmt.base.card import Generation
from vmt.infer.generation import generate

PROMPTS = [
    "translate English to German: The old bridge is closed until Monday.",
    "Hello",
    "summarize: The river rose two metres overnight, and the town closed its schools. Café owners left. 🌊",
]
STORY = PROMPTS[2].removeprefix("summarize: ") + " Engineers expect the water to fall again by the end of the week."


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def reference(name, kind, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name).eval(), tokenizer


def their_texts(theirs, tokenizer, texts, **options):
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    ids = theirs.generate(**inputs, do_sample=False, pad_token_id=tokenizer.pad_token_id, **options)
    if not theirs.config.is_encoder_decoder:
        return tokenizer.backend_tokenizer.decode_batch(ids[:, inputs.input_ids.shape[1] :].tolist())
    return [text.strip() for text in tokenizer.backend_tokenizer.decode_batch(ids.tolist())]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "openai-community/gpt2"])
def test_logits_and_searches(name):
    causal = "gpt2" in name
    theirs, tokenizer = reference(name, "CausalLM" if causal else "Seq2SeqLM")
    ours, inputs = vmt.load(name), tokenizer(PROMPTS, return_tensors="pt", padding=True)
    assert torch.equal(ours.processor.texts(PROMPTS), inputs.input_ids)
    target = [] if causal else [inputs.input_ids[:, :7]]
    expected = theirs(**inputs, **({} if causal else {"decoder_input_ids": target[0]})).logits
    counted = inputs.attention_mask.bool() if causal else slice(None)
    for model in (ours, vmt.optimize(ours, "exact")):
        assert gap(model(inputs.input_ids, *target)[counted], expected[counted]) < 1e-4

    tokenizer.padding_side = "left" if causal else "right"
    generator, greedy = (vmt.Generator(ours, "exact"), their_texts(theirs, tokenizer, PROMPTS, max_new_tokens=24))
    assert generator(PROMPTS, max_tokens=24) == greedy
    assert ["".join(generator.stream(prompt, 24)) for prompt in PROMPTS] == greedy
    searched = their_texts(theirs, tokenizer, PROMPTS, max_new_tokens=24, num_beams=4, length_penalty=1.5)
    assert generator(PROMPTS, beams=4, max_tokens=24, length_penalty=1.5) == searched


@pytest.mark.hub
def test_bart_with_the_settings_that_it_asks_for():
    name, texts = "facebook/bart-large-cnn", [STORY, "The bridge is closed."]
    theirs, tokenizer = reference(name, "Seq2SeqLM")
    ours, inputs = vmt.load(name), tokenizer(texts, return_tensors="pt", padding=True)
    target = inputs.input_ids[:, :6]
    assert gap(ours(ours.processor.texts(texts), target), theirs(**inputs, decoder_input_ids=target).logits) < 1e-4
    generator = vmt.Generator(ours, "exact")
    assert generator(texts[:1]) == their_texts(theirs, tokenizer, texts[:1])


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google-bert/bert-base-uncased", "MaskedLM"),
        ("distilbert/distilbert-base-uncased", "MaskedLM"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "SequenceClassification"),
    ],
)
def test_encoders(name, kind):
    theirs, tokenizer = reference(name, kind)
    ours, inputs = vmt.load(name), tokenizer(PROMPTS, return_tensors="pt", padding=True)
    assert torch.equal(ours.processor.texts(PROMPTS), inputs.input_ids)
    counted = inputs.attention_mask.bool() if kind == "MaskedLM" else slice(None)
    for model in (ours, vmt.optimize(ours, "exact")):
        assert gap(model(inputs.input_ids)[counted], theirs(**inputs).logits[counted]) < 1e-4


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-t5/t5-small", "distilbert/distilgpt2"])
@pytest.mark.parametrize(("mode", "promise"), [("balanced", 0.98), ("fastest", 0.9)])
def test_fast_modes_pick_the_same_next_token(name, mode, promise, real_data, monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", "bf16")
    model = vmt.load(name)
    english, german = ((real_data / f"multi30k/val.{side}").read_text().split("\n")[:32] for side in ("en", "de"))
    inputs = [model.processor.texts(english)]
    if "t5" in name:
        inputs = [
            model.processor.texts([f"translate English to German: {line}" for line in english]),
            model.processor.texts(german).roll(1, 1),
        ]
    same = vmt.optimize(model, mode)(*inputs).argmax(-1) == model(*inputs).argmax(-1)
    assert same[inputs[-1] != model.config.pad_id].float().mean() >= promise


def test_a_bert_classifier(tmp_path):
    config = transformers.BertConfig(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=40, vocab_size=50, num_labels=3
    )
    theirs, ids = scrambled(transformers.BertForSequenceClassification(config)), torch.randint(1, 50, (2, 9))
    theirs.save_pretrained(tmp_path)
    assert gap(vmt.load(tmp_path)(ids), theirs(ids).logits) < 1e-4


@pytest.mark.parametrize("tied", [True, False])
def test_t5_as_transformers_saves_it_now_and_never_in_fp16(tied, tmp_path, monkeypatch):
    config = transformers.T5Config(
        vocab_size=50, d_model=32, d_kv=8, d_ff=40, num_layers=2, num_heads=3, tie_word_embeddings=tied
    )
    theirs, ids = scrambled(transformers.T5ForConditionalGeneration(config)), torch.randint(1, 50, (2, 200))
    theirs.save_pretrained(tmp_path)
    monkeypatch.setenv("VMT_PRECISION", "fp16")
    assert gap(vmt.optimize(vmt.load(tmp_path))(ids, ids), theirs(ids, decoder_input_ids=ids).logits) < 1e-4


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_searches_equal_transformers_on_random_models(beams, early, seed, tmp_path):
    """With 12 tokens, texts end at all lengths, and the rules against repeating bite."""
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=12, n_embd=16, n_layer=2, n_head=2, eos_token_id=1, bos_token_id=1)
    theirs = scrambled(transformers.GPT2LMHeadModel(config), 0.4)
    theirs.save_pretrained(tmp_path)
    prompts = [torch.randint(2, 12, (length,)).tolist() for length in (1, 5, 3, 8, 2, 2)]
    rules = Generation(
        (1,), min_tokens=2, max_tokens=14, no_repeat=2, repetition_penalty=1.2, beams=beams, early_stopping=early
    )
    options = {
        "min_new_tokens": 2,
        "max_new_tokens": 14,
        "no_repeat_ngram_size": 2,
        "repetition_penalty": 1.2,
        "num_beams": beams,
    }
    expected = [
        theirs.generate(torch.tensor([ids]), early_stopping=early, **options)[0, len(ids) :].tolist() for ids in prompts
    ]
    assert generate(vmt.load(tmp_path), prompts, rules) == expected
