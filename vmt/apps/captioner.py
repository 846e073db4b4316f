"""Pictures to text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import cast

import torch
from PIL import Image
from torch import Tensor

from vmt.apps.results import Results, preview
from vmt.apps.runner import Runner
from vmt.base.card import Generation
from vmt.base.errors import UnreadableFile, require
from vmt.base.files import PathLike
from vmt.base.threads import chunks
from vmt.data.io.images import Picture, Pictures
from vmt.infer.optimize import Mode
from vmt.infer.writing import write_all
from vmt.models.base import Model
from vmt.models.flamingo import Flamingo
from vmt.tasks.captioning.metrics import prompt_ids

Part = Picture | Sequence[Picture]
"""A string is text, any other picture is one, and a list of pictures is a video's frames."""


@dataclass(frozen=True, slots=True)
class Caption:
    path: str
    text: str = ""
    error: str | None = None

    def rows(self) -> list[dict[str, object]]:
        return [{"path": self.path, "text": self.text, "error": self.error}]

    def shown(self, picture: Picture) -> tuple[Image.Image | None, str]:
        return preview(picture), self.text


class Captioner:
    """Writes about pictures, with a model that the captioning recipe has trained."""

    def __init__(self, model: PathLike | Model, mode: Mode = "balanced", device: str = "auto") -> None:
        self.runner = Runner(model, mode, device)
        sees = self.runner.model.can("caption")
        require(sees, f"{self.runner.name} does not write about pictures; `vmt train captioning` makes one that does")

    @property
    def model(self) -> Flamingo:
        return cast(Flamingo, self.runner.for_files)

    def __call__(
        self, pictures: Pictures, prompt: str = "", beams: int | None = None, max_tokens: int | None = None
    ) -> Results[Caption]:
        """One result for each input, in order. Its `text` is what follows `prompt`."""
        return Results.of(self.stream(pictures, prompt, beams, max_tokens), pictures)

    def stream(
        self,
        pictures: Pictures,
        prompt: str | Iterable[str] = "",
        beams: int | None = None,
        max_tokens: int | None = None,
    ) -> Iterator[Caption]:
        """Yield the same results in constant memory. Each picture may have a prompt of its own."""
        outcomes = self.runner.over_files(lambda pixels: self.model.look(pixels[:, None]), pictures)
        prompts = repeat(prompt) if isinstance(prompt, str) else prompt
        for group in chunks(zip(outcomes, prompts, strict=False), 64):
            read = [(seen[None], ["", text]) for (_, seen), text in group if isinstance(seen, Tensor)]
            texts = iter(self._write(read, beams, max_tokens))
            for (name, seen), _ in group:
                yield Caption(name, error=str(seen)) if isinstance(seen, UnreadableFile) else Caption(name, next(texts))

    @torch.inference_mode()
    def write(self, parts: Sequence[Part], beams: int | None = None, max_tokens: int | None = None) -> str:
        """What follows text that is interleaved with pictures and videos."""
        texts, seen = [""], []
        for part in parts:
            if isinstance(part, str):
                texts[-1] += part
            else:
                pixels = self.model.processor.images(part).to(self.runner.device)
                require(len(pixels), "a video needs at least one frame")
                seen.append(self.model.look(pixels[None]))
                texts.append("")
        require(seen, "give at least one picture, as a Path or a PIL image; a string is text")
        return self._write([(torch.cat(seen), texts)], beams, max_tokens)[0]

    def _write(self, jobs: list[tuple[Tensor, list[str]]], beams: int | None, max_tokens: int | None) -> list[str]:
        if not jobs:
            return []
        given = {name: value for name, value in (("beams", beams), ("max_tokens", max_tokens)) if value is not None}
        rules = replace(self.model.card.generation or Generation(), **given)  # type: ignore[arg-type]
        extras = {"seen": torch.stack([each for each, _ in jobs])}
        written = write_all(self.model, [prompt_ids(self.model, texts) for _, texts in jobs], rules, extras=extras)
        return [self.model.processor.require_tokenizer().decode(ids).strip() for ids in written]
