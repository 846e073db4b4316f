"""The limits on what a request may ask, and plain words for one that passes them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_origin

from fastapi import Depends, HTTPException, Query, Request
from pydantic import StringConstraints

from vmt.base.errors import some
from vmt.data.processor import Processor
from vmt.data.text import CLEANERS

MOST_HITS, MOST_LABELS, MOST_CHARACTERS = 1000, 200, 2000

Text = Annotated[str, Query(max_length=MOST_CHARACTERS)]
Texts = list[Annotated[str, StringConstraints(max_length=MOST_CHARACTERS)]]
Terms = Annotated[Texts, Query(default_factory=list)]
Labels = Annotated[Texts, Query(max_length=MOST_LABELS)]
Top = Annotated[int, Query(ge=1, le=MOST_HITS)]
Share = Annotated[float | None, Query(ge=0, le=1, allow_inf_nan=False)]
Number = Annotated[int | None, Query(ge=0, lt=1 << 62)]
Seconds = Annotated[float | None, Query(ge=0, le=1e9, allow_inf_nan=False)]

_PLAIN = {
    "missing": "the parameter `{name}` is missing",
    "finite_number": "{name} must be a number",
    "too_long": "give at most {max_length} {name}s, not {actual_length}",
    "string_too_long": "{name} may have at most {max_length:,} characters",
    "greater_than_equal": "{name} must be {ge} or more",
    "less_than_equal": "{name} must be {le} or less",
    "less_than": "{name} is too large",
    "int_parsing": "{name} must be a whole number",
    "float_parsing": "{name} must be a number",
    "bool_parsing": "{name} must be true or false",
}


async def _only_known(request: Request) -> None:
    """A mistyped or repeated parameter would otherwise be dropped without a word."""
    own = request.scope["route"].dependant
    lists = {
        each.alias: get_origin(each.field_info.annotation) is list
        for it in (own, *own.dependencies)
        for each in it.query_params
    }
    for name in request.query_params:
        if name not in lists:
            raise HTTPException(422, f"unknown parameter {name[:40]!r}; this route takes {some(lists, 12) or 'none'}")
        if not lists[name] and len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"{name} is given more than once")


ONLY_KNOWN = Depends(_only_known)


def in_plain_words(fault: Mapping[str, Any]) -> str:
    name = "the query" if fault["loc"][1] == "q" else fault["loc"][1]
    return _PLAIN.get(fault["type"], "{name}: {message}").format(
        name=name, message=fault["msg"], **fault.get("ctx", {})
    )


def warning_about(processor: Processor, texts: Sequence[str]) -> dict[str, str]:
    """The `warning` of an answer, if the model reads only the start of one of these texts."""
    if not (texts := list(filter(str.strip, texts))):
        return {}
    spec = processor.text
    for text, ids in zip(
        texts, processor.require_tokenizer().encode(list(map(CLEANERS[spec.clean], texts))), strict=True
    ):
        if len(ids) > spec.length:
            return {
                "warning": f"“{text[:30]}…” is too long: it has {len(ids):,} tokens, and the model reads {spec.length}"
            }
    return {}
