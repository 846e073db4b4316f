"""Generating for many prompts: what each has room for, and which share a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from vmt.base.card import Generation
from vmt.base.console import track
from vmt.base.errors import require
from vmt.data.text import too_long
from vmt.infer.generation import Extras, Ids, Sampling, generate
from vmt.models.text import Writer

_CONTINUATION = 64
_CACHE_BYTES, _MOST_ROWS = 1 << 30, 256


def rules_for(model: Writer, prompt: Ids, rules: Generation) -> Generation:
    """`rules` with a limit that fits. By default it is 64 to continue a text, and ample to rewrite one."""
    most = model.config.length - model.can("continue_text")
    require(len(prompt) <= most, too_long(len(prompt), most))
    usual = _CONTINUATION if model.can("continue_text") else 128 * (1 + len(prompt) // 48)
    return replace(rules, max_tokens=min(rules.max_tokens or usual, model.room(len(prompt))))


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
