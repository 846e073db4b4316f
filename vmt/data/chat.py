"""A turn of a conversation as token ids, by the model's chat template."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from vmt.base.card import Chat
from vmt.base.errors import VmtError
from vmt.data.text import Tokenizer

PICTURE = None
"""Stands for a picture among the parts of a turn."""


def render_turn(chat: Chat, tokenizer: Tokenizer, parts: str | Sequence[str | None], answer: str | None = None) -> str:
    """The user's turn, then the answer's turn or its opening. Give it to `Tokenizer.encode_marked`."""

    def content(given: str | Sequence[str | None]) -> Any:
        if isinstance(given, str):
            return tokenizer.disarmed(given)
        return [{"type": "image"} if it is PICTURE else {"type": "text", "text": content(it)} for it in _joined(given)]

    messages = [{"role": "user", "content": content(parts)}]
    if answer is not None:
        messages.append({"role": "assistant", "content": content(answer if isinstance(parts, str) else [answer])})
    from jinja2 import TemplateError

    try:
        return _compiled(chat.template).render(chat.tokens, messages=messages, add_generation_prompt=answer is None)
    except (TemplateError, TypeError) as error:
        raise VmtError(f"the model's chat template fails: {error}") from None


def _joined(parts: Sequence[str | None]) -> Iterator[Any]:
    """Texts that touch become one, or their ends could spell a control token."""
    text = ""
    for part in parts:
        if part is PICTURE:
            yield from [text, PICTURE][not text :]
        text = "" if part is PICTURE else text + (part or "")
    yield from filter(None, [text])


@lru_cache(8)
def _compiled(template: str) -> Any:
    """In Jinja's sandbox, with the names that transformers gives a template."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> None:
        raise TemplateError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals |= {"raise_exception": refuse, "strftime_now": lambda layout: datetime.now().strftime(layout)}
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    # A `generation` block only marks what to train on.
    template = re.sub(r"({%-?\s*)generation(?=\s*-?%})", r"\1if true", template)
    return sandbox.from_string(re.sub(r"({%-?\s*)endgeneration(?=\s*-?%})", r"\1endif", template))
