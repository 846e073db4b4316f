"""Generating for many prompts: what each has room for, and which share a batch."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from vmt.base.card import Generation
from vmt.base.console import track
from vmt.base.errors import require
from vmt.data.text import too_long
from vmt.infer.generation import Extras, Ids, Sampling, generate, steps
from vmt.models.base import Model
from vmt.models.text import Writer

_CONTINUATION, _TURN = 64, 1024
_CACHE_BYTES, _MOST_ROWS = 1 << 30, 256


def rules_for(model: Writer, prompt: Ids, rules: Generation) -> Generation:
    """`rules` with a limit that fits. By default it is 64 to continue a text, and ample to rewrite one."""
    most = model.config.length - model.can("continue_text")
    require(len(prompt) <= most, too_long(len(prompt), most))
    usual = _CONTINUATION if model.can("continue_text") else 128 * (1 + len(prompt) // 48)
    usual = max(rules.max_length - len(prompt), 1) if rules.max_length else usual
    least = rules.min_tokens or max(rules.min_length - len(prompt), 0)
    return replace(rules, min_tokens=least, max_tokens=min(rules.max_tokens or usual, model.room(len(prompt))))


def as_asked(model: Model, in_turns: bool, **options: Any) -> tuple[Generation, Sampling | None]:
    """The checkpoint's settings, under those of `options` that are not None. Giving `beams` turns its sampling off."""
    rules, given = model.card.generation or Generation(), {name: it for name, it in options.items() if it is not None}
    if in_turns and not (rules.max_tokens or rules.max_length):
        rules = replace(rules, max_tokens=_TURN)
    random = {name: given.pop(name) for name in ("temperature", "top_k", "top_p", "seed") if name in given}
    samples = bool(random) or (rules.sampling is not None and "beams" not in given)
    if not samples or random.get("temperature") == 0:  # the limit of sampling is the greedy choice
        return replace(rules, **given), None
    require(given.setdefault("beams", 1) == 1, "sampling cannot go with a beam search")
    return replace(rules, **given), replace(
        Sampling(*rules.sampling or (1.0, None, 1.0), secrets.randbits(62)), **random
    )


def pieces(
    model: Writer, prompt: Ids, rules: Generation, sampling: Sampling | None, extras: Extras = None, *, strip: bool
) -> Generator[str, None, list[int]]:
    """One text as it is written. It returns the new tokens."""
    tokenizer, ids, shown = model.processor.require_tokenizer(), list[int](), ""

    def text() -> str:
        return tokenizer.decode(ids).strip() if strip else tokenizer.decode(ids)

    for ((_, token),) in steps(model, [prompt], rules_for(model, prompt, rules), sampling, extras):
        ids.append(token)
        whole = text().rstrip("\ufffd")  # a character may span several tokens
        if len(whole) > len(shown):
            yield whole[len(shown) :]
            shown = whole
    if rest := text()[len(shown) :]:
        yield rest
    return ids


def write_all(
    model: Writer, prompts: Sequence[Ids], rules: Generation, sampling: Sampling | None = None, extras: Extras = None
) -> list[list[int]]:
    """The new tokens for each prompt. Prompts of like length share a batch."""
    written: list[list[int]] = [[] for _ in prompts]
    batches = list(_batches(model, prompts, rules))
    for fitted, rows in track(batches, "writing", "batches") if len(batches) > 1 else batches:
        own = {name: each[rows] for name, each in (extras or {}).items()}
        found = generate(
            model, [prompts[row] for row in rows], fitted, sampling and replace(sampling, numbers=rows), own
        )
        for row, ids in zip(rows, found, strict=True):
            written[row] = ids
    return written


def _batches(model: Writer, prompts: Sequence[Ids], rules: Generation) -> Iterator[tuple[Generation, list[int]]]:
    each_token = 8 * model.config.width * model.config.depth
    by_length = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
    for fitted, rows in groupby(by_length, lambda row: rules_for(model, prompts[row], rules)):
        batch: list[int] = []
        for row in rows:
            count, length = (len(batch) + 1) * rules.beams, len(prompts[row])
            too_large = count > _MOST_ROWS or count * (length + (fitted.max_tokens or 0)) * each_token > _CACHE_BYTES
            if batch and (too_large or length > 2 * len(prompts[batch[0]]) + 32):
                yield fitted, batch
                batch = []
            batch.append(row)
        yield fitted, batch
