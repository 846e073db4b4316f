"""Pictures to text."""

import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

from PIL import Image

from vmt.apps.captioning.sight import Sight, TiledSight
from vmt.apps.results import Results, preview
from vmt.apps.runner import Runner, each_text
from vmt.base.card import Generation
from vmt.base.console import log
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.data.io.images import Picture, Pictures
from vmt.infer.generation import Sampling
from vmt.infer.optimize import Mode
from vmt.infer.scoring import log_likelihoods
from vmt.infer.writing import as_asked, pieces, rules_for, write_all
from vmt.models.base import Model
from vmt.tasks.captioning.choices import posed
from vmt.tasks.captioning.prompts import Parts, Seeing, Seen, prompt_ids, request_for, seen_in

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
Part = Picture | Sequence[Picture]
"""A string is text, any other picture is one, and a list of pictures is a video's frames."""


@dataclass(frozen=True, slots=True)
class Caption:
    """What a captioner says of one picture or video."""

    path: str
    text: str = ""
    error: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """If it was given choices: each one's share, best first."""

    def rows(self) -> list[dict[str, object]]:
        score = {"score": self.scores[self.text]} if self.scores else {}
        return [{"path": self.path, "text": self.text, **score, "error": self.error}]

    def as_json(self) -> dict[str, object]:
        choices = [{"text": choice, "score": score} for choice, score in self.scores.items()]
        return {"text": self.text, **({"choices": choices} if choices else {})}

    def shown(self, picture: Picture) -> tuple[Image.Image | None, str]:
        return preview(picture), self.text


class Captioner:
    """Captions pictures and video files, and answers questions about them.

    A model such as SmolVLM scales a picture's longer side to `image_size`, and reads it in tiles. By default that is
    the model's own size. One tile, which is 512 for the default model, is many times faster and sees less detail.
    """

    def __init__(
        self,
        model: PathLike | Model | Runner = DEFAULT_MODEL,
        mode: Mode = "balanced",
        device: str = "auto",
        *,
        image_size: int | None = None,
    ) -> None:
        self.runner = runner = Runner.of(model, mode, device)
        require(runner.model.can("caption"), f"{runner.name} does not write about pictures; try {DEFAULT_MODEL}")
        tiles = runner.model.can("answer")
        require(tiles or image_size is None, f"{runner.name} does not read tiles, so it takes no image size")
        self._sight = TiledSight(runner, image_size) if tiles else Sight(runner)

    @property
    def model(self) -> Seeing:
        return self._sight.model

    def __call__(
        self, pictures: Pictures, prompt: str = "", beams: int | None = None, max_tokens: int | None = None
    ) -> Results[Caption]:
        """One result for each input, in order.

        `prompt` is an instruction or, for a model without a chat template, a start that `text` goes on from.
        """
        return Results.of(self.stream(pictures, prompt, beams, max_tokens), pictures)

    def ask(
        self,
        pictures: Pictures,
        question: str,
        max_tokens: int | None = None,
        *,
        choices: Sequence[str] | None = None,
        beams: int | None = None,
    ) -> Results[Caption]:
        """Answer the question about each input. With `choices`, the answer is the likeliest of those."""
        require(isinstance(question, str) and question.strip(), "the question must be a text, and not an empty one")
        return Results.of(self.stream(pictures, question, beams, max_tokens, choices=choices), pictures)

    def stream(
        self,
        pictures: Pictures,
        prompt: str | Iterable[str] = "",
        beams: int | None = None,
        max_tokens: int | None = None,
        *,
        choices: Sequence[str] | None = None,
    ) -> Iterator[Caption]:
        """Yield the same results in constant memory. Each picture may have a prompt of its own."""
        prompts = repeat(prompt) if isinstance(prompt, str) else each_text(prompt)
        rules, sampling = self._settings(beams, max_tokens)
        options = None if choices is None else list(each_text(choices))
        if isinstance(prompt, str):
            request = prompt if options is None else posed(prompt, options, self.runner.model.can("answer"))[0]
            self._check_length(request, rules)
        for group in self._sight.groups(pictures):
            asked = list(zip(group, prompts, strict=False))
            jobs = [(seen, request_for(self.model, text)) for (_, seen), text in asked if isinstance(seen, list)]
            if options is None:
                texts = self._write([[*seen, request] for seen, request in jobs], rules, sampling)
                answers = (Caption("", text) for text in texts)
            else:
                answers = (self._choose(seen, request, options) for seen, request in jobs)
            for (name, seen), _ in asked:
                failed = isinstance(seen, UnreadableFile)
                yield Caption(name, error=str(seen)) if failed else replace(next(answers), path=name)

    def stream_answer(
        self, picture: Picture, question: str = "", max_tokens: int | None = None
    ) -> Generator[str, None, bool]:
        """Yield the pieces of the text about one picture or video, as they are written. An unreadable file raises.

        The generator returns whether the text came to its end before `max_tokens`.
        """
        rules, sampling = self._settings(None, max_tokens)
        self._check_length(question, rules)
        parts: Parts = [*self._see(picture), request_for(self.model, question)]
        ids, rules = prompt_ids(self.model, parts), replace(rules, beams=1)
        written = yield from pieces(self.model, ids, rules, sampling, seen_in([parts]), strip=True)
        return not self._unfinished([written])

    def write(self, parts: Sequence[Part], beams: int | None = None, max_tokens: int | None = None) -> str:
        """The answer to, or the continuation of, text that is interleaved with pictures and videos."""
        job = [each for part in parts for each in ([part] if isinstance(part, str) else self._see(part))]
        pictured = any(isinstance(each, Seen) for each in job)
        require(pictured, "give at least one picture, as a Path or a PIL image; a string is text")
        if not any(isinstance(each, str) and each.strip() for each in job):
            job.append(request_for(self.model, ""))
        return self._write([job], *self._settings(beams, max_tokens))[0]

    def _see(self, part: Part) -> list[Seen]:
        if isinstance(part, list | tuple) or getattr(part, "ndim", 0) == 4:
            require(len(part), "a video needs at least one frame")  # type: ignore[arg-type]
            return self._sight.of_frames(part)  # type: ignore[arg-type]
        ((_, seen),) = next(self._sight.groups([part]))  # type: ignore[list-item]
        if isinstance(seen, UnreadableFile):
            raise seen
        return seen

    def _settings(self, beams: int | None, max_tokens: int | None) -> tuple[Generation, Sampling | None]:
        return as_asked(self.runner.model, self.runner.model.can("answer"), beams=beams, max_tokens=max_tokens)

    def _check_length(self, prompt: str, rules: Generation) -> None:
        """Before any picture is encoded."""
        rules_for(self.model, prompt_ids(self.model, [request_for(self.model, prompt)]), rules)

    def _write(self, jobs: Sequence[Parts], rules: Generation, sampling: Sampling | None) -> list[str]:
        if not jobs:
            return []
        sampling = sampling and replace(sampling, seed=secrets.randbits(62))
        written = write_all(self.model, [prompt_ids(self.model, job) for job in jobs], rules, sampling, seen_in(jobs))
        if cut := self._unfinished(written):
            log.warning(f"{'an answer' if cut == 1 else f'{cut} answers'} reached max_tokens before the end")
        return [self.model.processor.require_tokenizer().decode(ids).strip() for ids in written]

    def _choose(self, seen: list[Seen], question: str, choices: list[str]) -> Caption:
        request, forms = posed(question, choices, self.model.can("answer"))
        job: Parts = [*seen, request]
        texts = [prompt_ids(self.model, job, form) for each in forms for form in each]
        likely = log_likelihoods(self.model, texts, seen_in([job])).softmax(0).split([len(each) for each in forms])
        shares = zip(choices, (min(each.sum().item(), 1.0) for each in likely), strict=True)
        ranked = sorted(shares, key=lambda pair: -pair[1])
        return Caption("", ranked[0][0], scores=dict(ranked))

    def _unfinished(self, written: list[list[int]]) -> int:
        ends = (self.model.card.generation or Generation()).end_ids
        return sum(ids[-1] not in ends for ids in written if ids) if self.model.can("answer") else 0
