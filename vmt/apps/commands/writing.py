"""`vmt generate`."""

from pathlib import Path
from typing import Any

from vmt.apps.commands.common import ModelFlags, print_json, shown_lines, with_lines
from vmt.base.console import log, printable
from vmt.base.errors import VmtError, require
from vmt.base.threads import chunks


def generate(
    texts: list[str],
    /,
    flags: ModelFlags,
    input: Path | None = None,
    beams: int | None = None,
    max_tokens: int | None = None,
    length_penalty: float | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stream: bool = False,
    raw: bool = False,
    encoding: str = "utf-8",
) -> int:
    """Write an answer or a continuation for each text. The default model is FLAN-T5-small.

    Args:
        texts: The inputs.
        input: A file with more, one on each line; - is standard input. A blank line gives a blank answer.
        beams: The width of a beam search; 1 is greedy. By default, what the checkpoint asks for.
        max_tokens: The most tokens to write for each.
        length_penalty: Higher values favour longer texts in a beam search.
        temperature: Sample, at this temperature.
        top_k: Sample among this many tokens.
        top_p: Sample among the likeliest tokens that hold this share.
        seed: Sample, repeatably.
        stream: Print each text as it is written.
        raw: Continue each text as it stands, without the chat template of a model that has one.
        encoding: That of --input, if it has no byte-order mark.
    """
    inputs = with_lines(texts, input, encoding)
    require(inputs, "give a text, or --input FILE")
    require(not (stream and flags.json), "--stream cannot go with --json")
    from vmt.apps.generator import DEFAULT_MODEL, Generator

    generator = Generator(flags.model or DEFAULT_MODEL, flags.mode, flags.device, raw=raw)
    options: dict[str, Any] = {
        "beams": beams,
        "max_tokens": max_tokens,
        "length_penalty": length_penalty,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
    }

    failed = False
    for group in chunks(enumerate(inputs), 1 if stream else 2048):
        prompts, errors = {}, {}
        for index, text in group:
            try:
                if index < len(texts) or text.strip():
                    prompts[index] = generator.prompt(text)
            except VmtError as error:
                errors[index], failed = str(error), True
                log.error(str(error))
        if stream:
            for index in prompts:
                for piece in generator.stream(inputs[index], **options):
                    print(shown_lines(piece), end="", flush=True)
            print()
            continue
        written = dict(zip(prompts, generator.answer(list(prompts.values()), **options), strict=True))
        for index, text in group:
            answer = written.get(index, "")
            if flags.json:
                print_json({"input": text} | ({"error": errors[index]} if index in errors else {"text": answer}))
            else:  # with several inputs, each answer keeps to its one line
                print(shown_lines(answer) if len(inputs) == 1 else printable(answer))
    return int(failed)
