"""Greedy generation beside transformers'.

python -m benchmarks.generation SENTENCES.txt [--ctranslate2]

The flag adds CTranslate2, if you install it. Its threads slow torch's down, so judge vmt without it.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

import vmt
from benchmarks.timing import hardware, race
from vmt.base.console import log

TOKENS = 32
MODELS = {"google-t5/t5-small": "translate English to German: ", "openai-community/gpt2": ""}


def ctranslate2_int8(name: str, tokenizer: object, causal: bool) -> Callable[[list[str]], object]:
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        kind = ctranslate2.Generator if causal else ctranslate2.Translator
        model = kind(folder, compute_type="int8", intra_threads=torch.get_num_threads())

    def run(texts: list[str]) -> object:
        pieces = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]
        if causal:
            return model.generate_batch(pieces, min_length=TOKENS, max_length=TOKENS, include_prompt_in_result=False)
        return model.translate_batch(pieces, beam_size=1, min_decoding_length=TOKENS, max_decoding_length=TOKENS)

    return run


def compare(name: str, sentences: list[str]) -> None:
    causal = not MODELS[name]
    theirs = (transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM).from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if causal else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "pad_token_id": tokenizer.pad_token_id}
    runs = {
        "transformers": lambda texts: theirs.generate(**tokenizer(texts, return_tensors="pt", padding=True), **lengths)
    }
    model = vmt.load(name)
    inputs = [model.processor.texts([MODELS[name] + each for each in sentences[:48]])]
    if not causal:  # the decoder reads the model's own answers
        inputs.append(
            model.processor.texts(vmt.Generator(model)([MODELS[name] + each for each in sentences[:48]])).roll(1, 1)
        )
    counted, expected = inputs[-1] != model.config.pad_id, model(*inputs).argmax(-1)
    for mode in ("balanced", "fastest"):
        ours = vmt.Generator(model, mode, "cpu")
        runs[f"vmt {mode}"] = lambda texts, ours=ours: ours(texts, max_tokens=TOKENS, min_tokens=TOKENS)
        same = (ours.model(*inputs).argmax(-1) == expected)[counted].float().mean()
        print(f"{name}, {mode}: the same next token as fp32 {same:.1%} of {int(counted.sum())} times")
    if "--ctranslate2" in sys.argv:
        runs["CTranslate2 int8"] = ctranslate2_int8(name, tokenizer, causal)
    for batch in (1, 16):
        texts = [MODELS[name] + each for each in sentences[:batch]]
        jobs = {side: lambda run=run, texts=texts: run(texts) for side, run in runs.items()}
        race(f"{name}, batch {batch}", batch * TOKENS, "tokens", jobs)


if __name__ == "__main__":
    print(hardware())
    log.setLevel("ERROR")  # these texts are cut at TOKENS on purpose
    with torch.no_grad():
        for model_name in MODELS:
            compare(model_name, Path(sys.argv[1]).read_text("utf-8").splitlines())
