"""Text to text."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from vmt.apps.runner import Runner, each_text
from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.errors import VmtError, require
from vmt.base.files import PathLike
from vmt.infer.generation import Sampling, steps
from vmt.infer.optimize import Mode
from vmt.infer.writing import rules_for, write_all
from vmt.models.base import Model
from vmt.models.text import Writer

DEFAULT_MODEL = "google/flan-t5-small"


class Generator:
    """Generates text. An encoder-decoder gives its answer, and a language model gives what follows the prompt."""

    def __init__(self, model: PathLike | Model = DEFAULT_MODEL, mode: Mode = "balanced", device: str = "auto") -> None:
        self.runner = Runner(model, mode, device)
        require(self.runner.model.can("generate"), f"{self.runner.name} does not write text")
        self.tokenizer = self.model.processor.require_tokenizer()
        self.rules = self.model.card.generation or Generation()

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
        rules, sampling = self._settings(**options)
        written = write_all(self.model, prompts, rules, sampling)
        self._report_unfinished(written, rules)
        return [self._text(ids) for ids in written]

    def stream(self, text: str, max_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """The pieces of one text, as they are written. A beam search could not tell them before its end."""
        require(options.pop("beams", None) in (None, 1), "streaming cannot go with a beam search")
        rules, sampling = self._settings(max_tokens=max_tokens, beams=1, **options)
        prompt, ids, shown = self.prompt(text), [], ""
        for ((_, token),) in steps(self.model, [prompt], rules_for(self.model, prompt, rules), sampling):
            ids.append(token)
            whole = self._text(ids).rstrip("\ufffd")  # a character may span several tokens
            if len(whole) > len(shown):
                yield whole[len(shown) :]
                shown = whole
        if rest := self._text(ids)[len(shown) :]:
            yield rest
        self._report_unfinished([ids], rules)

    def prompt(self, text: str) -> list[int]:
        """The ids of an input, or an error if it is too long for the model."""
        ids = self.tokenizer.encode([text])[0]
        if not ids:
            require(self.rules.empty_prompt_id is not None, "this model needs some text to start from")
            ids = [self.rules.empty_prompt_id or 0]
        try:
            rules_for(self.model, ids, self.rules)
        except VmtError as error:
            raise VmtError(f"{text[:40]!r}…: {error}") from None
        return ids

    def _settings(self, **options: Any) -> tuple[Generation, Sampling | None]:
        given = {name: value for name, value in options.items() if value is not None}
        random = {name: given.pop(name) for name in ("temperature", "top_k", "top_p", "seed") if name in given}
        if random.get("temperature") == 0:  # the limit of sampling is the greedy choice
            random = {}
        require(not random or given.setdefault("beams", 1) == 1, "sampling cannot go with a beam search")
        sampling = replace(Sampling(seed=secrets.randbits(62)), **random) if random else None
        return replace(self.rules, **given), sampling

    def _text(self, ids: list[int]) -> str:
        text = self.tokenizer.decode(ids)
        return text if self.model.can("continue_text") else text.strip()

    def _report_unfinished(self, written: list[list[int]], rules: Generation) -> None:
        if self.model.can("continue_text"):
            if rules.max_tokens and any(
                len(ids) < rules.max_tokens and ids[-1] not in rules.end_ids for ids in written
            ):
                log.warning(f"a text stopped short of max_tokens, at the model's {self.model.config.length:,} tokens")
        elif cut := sum(ids[-1:] != [] and ids[-1] not in rules.end_ids for ids in written):
            log.warning(f"{cut:,} of {len(written):,} answers reached max_tokens before their end")
