"""The JSON API of an index. Photos are known by id, never by a path that a request gives."""

import base64
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import quote_from_bytes, unquote_to_bytes

import numpy as np
import torch
from fastapi import APIRouter, Depends, Query

from vmt.apps.attention_maps import overlay
from vmt.apps.classifier import best_labels
from vmt.apps.prompts import PLAIN_TEMPLATE, read_labels
from vmt.apps.search.browsing import count_photos, newest, subfolders
from vmt.apps.search.index import Hit, Index, Vector
from vmt.apps.web.admission import ADMITTED, Body, body_of
from vmt.apps.web.media import Media, media_routes
from vmt.apps.web.parameters import ONLY_KNOWN, Labels, Number, Seconds, Terms, Text, Top, warning_about
from vmt.apps.web.thumbnails import VIEW_SIDE, as_jpeg
from vmt.apps.zero_shot import zero_shot_model
from vmt.base.console import printable
from vmt.base.errors import VmtError, require
from vmt.infer.attention_flow import label_relevance

_MOST_TERMS = 20


def _place(within: Text = "", folder: Annotated[str, Query(max_length=16384)] = "") -> str | None:
    """A folder by its path or, since a name need not be valid text, by the `folder` key of an earlier answer."""
    return os.fsdecode(unquote_to_bytes(folder)) or within or None


def _name(path: str) -> str:
    return printable(os.fsencode(Path(path).name or path).decode(errors="replace"))


def _key(folder: str) -> str:
    return quote_from_bytes(os.fsencode(folder))


Place = Annotated[str | None, Depends(_place)]
Offset = Annotated[int, Query(ge=0, le=1 << 31)]


def _terms(given: list[str]) -> list[str]:
    terms = [term.strip() for term in ",".join(given).split(",") if term.strip()]
    require(len(terms) <= _MOST_TERMS, f"give at most {_MOST_TERMS} terms, not {len(terms)}")
    return terms


def index_routes(index: Index, originals: bool) -> APIRouter:
    router, media = APIRouter(prefix="/api", dependencies=[ONLY_KNOWN]), Media(index)
    model_lock = threading.Lock()  # one call uses every core already
    processor = index.embedder.runner.model.processor
    if processor.tokenizer:
        index.search("a photo")  # the first visitor should not wait for the model

    def page(hits: list[Hit], offset: int, top: int, most: int, texts: list[str]) -> dict[str, Any]:
        total = offset + len(hits) if len(hits) < top and (hits or not offset) else most
        return {"hits": list(map(_described, hits)), "total": total, **warning_about(processor, texts)}

    def found(
        q: str, minus: list[str], exclude: list[str], image: Any, place: str | None, offset: int, top: int
    ) -> dict[str, Any]:
        avoided, excluded = _terms(minus), _terms(exclude)
        with model_lock:
            hits = index.search(q, top, image=image, minus=avoided, exclude=excluded, within=place, offset=offset)
        return page(hits, offset, top, count_photos(index, place, scenes=True), [q, *avoided, *excluded])

    @router.get("/info")
    def info() -> dict[str, Any]:
        """The index's size, model and folders, and whether it gives out original files."""
        folders, model = list(map(printable, index.store.fact("roots"))), printable(index.store.fact("model"))
        return {"count": len(index), "model": model, "folders": folders, "originals": originals}

    @router.get("/folders")
    def folders(place: Place) -> dict[str, Any]:
        """The folders in one, with the number of photos below each, and the way to it from an indexed folder."""
        way, inside = subfolders(index, place)

        def named(path: str) -> dict[str, Any]:
            return {"name": _name(path), "path": printable(path), "folder": _key(path)}

        return {"way": list(map(named, way)), "folders": [named(path) | {"count": count} for path, count in inside]}

    @router.get("/photos", dependencies=[ADMITTED])
    def photos(place: Place, exclude: Terms, offset: Offset = 0, top: Top = 60) -> dict[str, Any]:
        """The most recently changed photos and videos."""
        with model_lock:
            exclusion = index.exclusion(excluded := _terms(exclude))
        answer = page(newest(index, place, offset, top, exclusion), offset, top, count_photos(index, place), excluded)
        return answer | {"hits": [hit | {"score": None} for hit in answer["hits"]]}

    @router.get("/search", dependencies=[ADMITTED])
    def search(
        place: Place,
        minus: Terms,
        exclude: Terms,
        q: Text = "",
        like: Number = None,
        time: Seconds = None,
        offset: Offset = 0,
        top: Top = 60,
    ) -> dict[str, Any]:
        """Hits for text, for the photo or scene `like`, or both. Commas part the terms of `minus` and `exclude`."""
        stored = None if like is None else index.store.vectors([media.item(like, time).vector])[1][0]
        return found(
            q, minus, exclude, None if stored is None else Vector(stored.astype(np.float32)), place, offset, top
        )

    @router.post("/search", openapi_extra=body_of("picture"))
    def search_by_picture(
        body: Body, place: Place, minus: Terms, exclude: Terms, q: Text = "", offset: Offset = 0, top: Top = 60
    ) -> dict[str, Any]:
        """The same, for the picture that is the request's body."""
        return found(q, minus, exclude, media.decoded(body), place, offset, top)

    @router.post("/zero-shot", openapi_extra=body_of("picture"))
    def zero_shot(body: Body, label: Labels, like: Number = None, time: Seconds = None) -> dict[str, Any]:
        """A score for each label, and a map for the best one, for the body or for the indexed photo `like`."""
        picture, labels = media.decoded(body if like is None else media.item(like, time)), read_labels(label)
        shown = None
        with model_lock, torch.no_grad():
            classifier = zero_shot_model(index.embedder, labels, keep=False)
            logits = classifier.head(torch.from_numpy(index.vector_of(picture)).to(classifier.device))
            pixels = classifier.processor.images([picture]).to(classifier.device)
            with suppress(VmtError):  # the model has no attention to draw
                shown = overlay(picture, processor, label_relevance(classifier, pixels, int(logits.argmax())))
        return {
            "labels": [
                {"label": it.label, "score": it.score} for it in best_labels(classifier.card, logits, len(labels))
            ],
            "fit": cast(torch.Tensor, logits).max().sigmoid().item(),
            "scoring": "softmax",
            "picture": _data_url(as_jpeg(picture, 448)),
            "attention": shown and _data_url(as_jpeg(shown, VIEW_SIDE)),
            **warning_about(processor, [PLAIN_TEMPLATE.replace("{}", each) for each in label]),
        }

    router.include_router(media_routes(media, originals))
    return router


def _described(hit: Hit) -> dict[str, Any]:
    named = {"id": hit.id, "name": _name(hit.path), "path": printable(hit.path), "score": hit.score}
    return named | {"folder": _key(os.path.dirname(hit.path))} | ({} if hit.time is None else {"time": hit.time})


def _data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
