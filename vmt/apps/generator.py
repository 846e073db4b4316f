"""Text to text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from vmt.apps.runner import Runner, each_text
from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike
from vmt.data.chat import render_turn
from vmt.infer.optimize import Mode
from vmt.infer.writing import as_asked, pieces, rules_for, write_all
from vmt.models.base import Model
from vmt.models.text import Writer

DEFAULT_MODEL = "google/flan-t5-small"


class Generator:
    """Generates text. An encoder-decoder gives its answer, and a language model gives what follows the prompt.

    A model that was tuned on conversations gets each text as a user's turn, in its chat template, unless `raw`.
    """

    def __init__(
        self,
        model: PathLike | Model | Runner = DEFAULT_MODEL,
        mode: Mode = "balanced",
        device: str = "auto",
        *,
        raw: bool = False,
    ) -> None:
        self.runner = Runner.of(model, mode, device)
        require(self.runner.model.can("generate"), f"{self.runner.name} does not write text")
        self.tokenizer = self.model.processor.require_tokenizer()
        self.rules = self.model.card.generation or Generation()
        self._chat = None if raw else self.model.card.chat
        if self._chat and set(self._turn("a", "b")).isdisjoint(self.rules.end_ids):
            self._chat = None  # a base model may ship the template too, but it does not stop at a turn's end

    def _turn(self, text: str, answer: str | None = None) -> list[int]:
        assert self._chat
        parts = [text] if self.model.can("answer") else text
        return self.tokenizer.encode_marked(render_turn(self._chat, self.tokenizer, parts, answer))

    @property
    def _continues(self) -> bool:
        return self.model.can("continue_text") and not self._chat

    @property
    def model(self) -> Writer:
        return cast(Writer, self.runner.for_texts)

    def __call__(
        self, texts: str | Sequence[str], beams: int | None = None, max_tokens: int | None = None, **options: Any
    ) -> list[str]:
        """One text for each input, in order. What is not given is as the checkpoint asks.

        `temperature`, `top_k`, `top_p` or `seed` ask for sampling. The other options are
        `length_penalty`, `min_tokens`, `no_repeat` and `repetition_penalty`.
        """
        prompts = [self.prompt(text) for text in each_text(texts)]
        return self.answer(prompts, beams=beams, max_tokens=max_tokens, **options)

    def answer(self, prompts: Sequence[list[int]], **options: Any) -> list[str]:
        """The same, for what `prompt` gave."""
        rules, sampling = as_asked(self.model, bool(self._chat), **options)
        written = write_all(self.model, prompts, rules, sampling)
        self._report_unfinished(written, rules)
        return [self._text(ids) for ids in written]

    def stream(self, text: str, max_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """The pieces of one text, as they are written. A beam search could not tell them before its end."""
        require(options.get("beams") in (None, 1), "streaming cannot go with a beam search")
        rules, sampling = as_asked(self.model, bool(self._chat), max_tokens=max_tokens, **options)
        ids = yield from pieces(
            self.model, self.prompt(text), replace(rules, beams=1), sampling, strip=not self._continues
        )
        self._report_unfinished([ids], rules)

    def prompt(self, text: str) -> list[int]:
        """The ids of an input, or an error if it is too long for the model."""
        ids = self._turn(text) if self._chat else self.tokenizer.encode([text])[0]
        if not ids:
            require(self.rules.empty_prompt_id is not None, "this model needs some text to start from")
            ids = [self.rules.empty_prompt_id or 0]
        try:
            rules_for(self.model, ids, self.rules)
        except VmtError as error:
            raise VmtError(f"{text[:40]!r}…: {error}") from None
        return ids

    def _text(self, ids: list[int]) -> str:
        text = self.tokenizer.decode(ids)
        return text if self._continues else text.strip()

    def _report_unfinished(self, written: list[list[int]], rules: Generation) -> None:
        if self._continues:
            if rules.max_tokens and any(
                len(ids) < rules.max_tokens and ids[-1] not in rules.end_ids for ids in written
            ):
                log.warning(f"a text stopped short of max_tokens, at the model's {self.model.config.length:,} tokens")
        elif cut := sum(ids[-1:] != [] and ids[-1] not in rules.end_ids for ids in written):
            log.warning(f"{cut:,} of {len(written):,} answers reached max_tokens before their end")
