"""The JSON API of a model: a route for each thing that it can do. The input is the request's body."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated, Any, NotRequired, TypedDict

import torch
from fastapi import APIRouter, HTTPException, Query, Request
from PIL import Image

from vmt.apps.captioning.captioner import Captioner
from vmt.apps.classifier import Classifier
from vmt.apps.detector import Detector
from vmt.apps.embedder import Embedder
from vmt.apps.generator import Generator
from vmt.apps.prompts import PLAIN_TEMPLATE, read_labels
from vmt.apps.runner import Runner
from vmt.apps.web.admission import Body, body_of
from vmt.apps.web.batching import Batcher
from vmt.apps.web.parameters import ONLY_KNOWN, Labels, Share, Text, Texts, Top, warning_about
from vmt.apps.zero_shot import with_threshold, zero_shot_model
from vmt.base.console import printable
from vmt.base.errors import UnreadableFile, VmtError, require
from vmt.tasks.captioning.choices import MOST_CHOICES

_MOST_TEXT_BYTES = 1 << 20
_PICTURE, _TEXT = body_of("picture"), body_of("text")
Tokens = Annotated[int | None, Query(ge=1, le=4096)]


class Score(TypedDict):
    label: str
    score: float


class Scores(TypedDict):
    labels: list[Score]
    fit: NotRequired[float]
    warning: NotRequired[str]


class Embedding(TypedDict):
    embedding: list[float]
    warning: NotRequired[str]


class Object(Score):
    box: list[float]


class Objects(TypedDict):
    objects: list[Object]


class Choice(TypedDict):
    text: str
    score: float


class Written(TypedDict):
    text: str
    choices: NotRequired[list[Choice]]


def _text(body: bytes) -> str:
    if len(body) > _MOST_TEXT_BYTES:
        raise HTTPException(413, f"the text is larger than {_MOST_TEXT_BYTES >> 20} MB")
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise VmtError("the body must be text in UTF-8") from None
    require(text.strip(), "the body is empty; send the text as the request's body")
    return text


def _rows(outcomes: Iterator[tuple[str, Any]]) -> Iterator[Any]:
    return (row for _, row in outcomes)


def _as_json(results: Iterator[Any]) -> Iterator[Any]:
    return (
        VmtError(f"the picture cannot be read: {it.error.partition(': ')[2]}") if it.error else it.as_json()
        for it in results
    )


def _classify(router: APIRouter, runner: Runner, batcher: Batcher) -> None:
    classifier, reads_text = Classifier(runner), runner.model.inputs == ("text",)

    def logits(inputs: list[Any]) -> Iterator[Any]:
        rows = _rows(classifier.logits(inputs))
        return (VmtError(it.cause) if reads_text and isinstance(it, UnreadableFile) else it for it in rows)

    @router.post("/classify", openapi_extra=_TEXT if reads_text else _PICTURE, response_model=Scores)
    async def classify(request: Request, body: Body, top: Top = 5, min_score: Share = None) -> Any:
        """The best labels, as from `vmt classify`."""
        row = await batcher.run(request, logits, _text(body) if reads_text else body)
        return classifier.result("", row, top, min_score or 0).as_json()


def _embed(router: APIRouter, runner: Runner, batcher: Batcher) -> None:
    embedder, kinds = Embedder(runner), runner.model.inputs

    def of_pictures(pictures: list[bytes]) -> Iterator[Any]:
        return _rows(embedder.stream(pictures))

    def of_texts(texts: list[str]) -> Iterator[Any]:
        for text, row in zip(texts, embedder.texts(texts), strict=True):
            yield {"embedding": row.tolist(), **warning_about(runner.model.processor, [text])}

    @router.post("/embed", openapi_extra=_PICTURE if "image" in kinds else _TEXT, response_model=Embedding)
    async def embed(request: Request, body: Body, text: bool = False) -> Any:
        """A vector of unit length. With `text`, the body is a text, for a model that takes both."""
        require("text" in kinds or not text, f"{runner.name} embeds pictures, and no text")
        if text or "image" not in kinds:
            return await batcher.run(request, of_texts, _text(body))
        return {"embedding": (await batcher.run(request, of_pictures, body)).tolist()}

    if not runner.model.can("match"):
        return

    @lru_cache(64)
    def head(labels: tuple[str, ...], template: str, multi_label: bool, allow_none: bool) -> tuple[Classifier, Any]:
        templates = [template]
        model = zero_shot_model(embedder, read_labels(labels), templates, None, multi_label, keep=False)
        prompts = [template.replace("{}", label) for label in labels]
        return Classifier(with_threshold(embedder, model, allow_none)), warning_about(runner.model.processor, prompts)

    def matched(jobs: list[tuple[bytes, int]], *settings: Any) -> Iterator[Any]:
        classifier, warning = head(*settings)
        layer = classifier.runner.model.head
        for (_, top), row in zip(jobs, of_pictures([picture for picture, _ in jobs]), strict=True):
            failed = isinstance(row, UnreadableFile)
            yield (
                row
                if failed
                else classifier.result("", layer(row.to(classifier.runner.model.device)), top).as_json() | warning
            )

    @router.post("/zero-shot", openapi_extra=_PICTURE, response_model=Scores)
    async def zero_shot(
        request: Request,
        body: Body,
        label: Labels,
        top: Top = 5,
        template: Text = PLAIN_TEMPLATE,
        multi_label: bool = False,
        allow_none: bool = False,
    ) -> Any:
        """The best of these labels, as from `vmt zero-shot`."""
        require("{}" in template, f"the template {template!r} has no {{}} for the label")
        return await batcher.run(request, matched, (body, top), tuple(label), template, multi_label, allow_none)


def _detect(router: APIRouter, runner: Runner, batcher: Batcher) -> None:
    detector = Detector(runner)

    def objects(pictures: list[bytes], threshold: float | None) -> Iterator[Any]:
        return _as_json(detector.stream(pictures, threshold))

    @router.post("/detect", openapi_extra=_PICTURE, response_model=Objects)
    async def detect(request: Request, body: Body, threshold: Share = None) -> Any:
        """The objects, as from `vmt detect`. A box is left, top, right and bottom, in pixels."""
        return await batcher.run(request, objects, body, threshold)


def _caption(router: APIRouter, runner: Runner, batcher: Batcher, image_size: int | None) -> None:
    captioner = Captioner(runner, image_size=image_size)

    def written(jobs: list[tuple[bytes, str]], max_tokens: int | None, choices: tuple[str, ...]) -> Iterator[Any]:
        pictures, prompts = zip(*jobs, strict=True)
        return _as_json(captioner.stream(pictures, prompts, None, max_tokens, choices=choices or None))

    @router.post("/caption", openapi_extra=_PICTURE, response_model=Written)
    async def caption(request: Request, body: Body, prompt: Text = "", max_tokens: Tokens = None) -> Any:
        """A caption, as from `vmt caption`."""
        return await batcher.run(request, written, (body, prompt), max_tokens, ())

    @router.post("/ask", openapi_extra=_PICTURE, response_model=Written)
    async def ask(
        request: Request,
        body: Body,
        question: Text,
        choice: Annotated[Texts, Query(max_length=MOST_CHOICES, default_factory=list)],
        max_tokens: Tokens = None,
    ) -> Any:
        """The answer, or the scores of the given choices, as from `vmt ask`."""
        require(question.strip(), "the question is empty")
        return await batcher.run(request, written, (body, question), max_tokens, tuple(choice))


def _generate(router: APIRouter, runner: Runner, batcher: Batcher) -> None:
    generator = Generator(runner)

    def written(texts: list[str], max_tokens: int | None) -> list[str]:
        return generator(texts, max_tokens=max_tokens)

    @router.post("/generate", openapi_extra=_TEXT, response_model=Written)
    async def generate(request: Request, body: Body, max_tokens: Tokens = None) -> Any:
        """The answer or the continuation, as from `vmt generate`."""
        return {"text": await batcher.run(request, written, _text(body), max_tokens)}


def model_routes(runner: Runner, note_batch: Callable[[int], None], image_size: int | None = None) -> APIRouter:
    model, router = runner.model, APIRouter(prefix="/api", dependencies=[ONLY_KNOWN])
    require(model.can("answer") or image_size is None, f"{runner.name} does not read tiles, so it takes no image size")
    _warm_up(runner)
    batcher = Batcher(runner.device, note_batch, alone=model.can("generate"))
    if model.can("classify"):
        _classify(router, runner, batcher)
    if model.can("embed"):
        _embed(router, runner, batcher)
    if model.can("detect"):
        _detect(router, runner, batcher)
    if model.can("caption"):
        _caption(router, runner, batcher, image_size)
    elif model.can("generate"):
        _generate(router, runner, batcher)
    can = [getattr(route, "path", "").removeprefix("/api/") for route in router.routes]
    require(can, f"{runner.name} can do nothing that `vmt serve` offers")

    @router.get("/info")
    async def info() -> dict[str, Any]:
        """The model's name, its routes, the kinds of input that it reads, and its labels."""
        return {"model": printable(runner.name), "can": can, "inputs": model.inputs, "labels": model.card.labels}

    (whole := APIRouter()).include_router(router)

    @whole.api_route("/api/{other}", methods=["GET", "POST"], include_in_schema=False)
    async def lacking(other: str) -> None:
        if other in can:
            raise HTTPException(405, "this route takes POST, with its input as the body", {"Allow": "POST"})
        raise HTTPException(404, f"this model has no such route; it has {', '.join(can)}")

    return whole


@torch.inference_mode()
def _warm_up(runner: Runner) -> None:
    """The first client should not wait for the model, nor two workers optimize it at once."""
    model = runner.model
    if "text" in model.inputs and not model.can("caption"):
        _ = runner.for_texts
    if model.inputs != ("text",):
        fast = runner.for_files
        if model.can("embed") and "image" in model.inputs:
            fast.encode_image(model.processor.images(Image.new("RGB", (64, 64))).to(runner.device))
