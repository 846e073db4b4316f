"""The JSON API. Photos are known by id, never by a path that a request gives."""

import base64
import io
import os
import threading
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from PIL import Image

from vmt.apps.attention_maps import overlay
from vmt.apps.classifier import best_labels
from vmt.apps.prompts import read_labels
from vmt.apps.search.index import Hit, Index, Vector
from vmt.apps.web.thumbnails import VIEW_SIDE, as_jpeg, cached_thumbnail, render
from vmt.apps.zero_shot import zero_shot_model
from vmt.base.console import printable
from vmt.base.errors import UnreadableFile, VmtError
from vmt.base.threads import core_count
from vmt.data.io.images import read_image
from vmt.infer.attention_flow import label_relevance

MOST_UPLOAD_BYTES = 100 << 20
MOST_HITS, MOST_LABELS, MOST_CHARACTERS = 1000, 200, 2000

Text = Annotated[str, Query(max_length=MOST_CHARACTERS)]
Top = Annotated[int, Query(ge=1, le=MOST_HITS)]
Number = Annotated[int | None, Query(ge=0, lt=1 << 62)]
PhotoId = Annotated[int, InPath(ge=0, lt=1 << 62)]


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the picture is larger than {MOST_UPLOAD_BYTES >> 20} MB")
    if int(request.headers.get("content-length", 0)) > MOST_UPLOAD_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_UPLOAD_BYTES:
            raise too_large
    return bytes(body)


Upload = Annotated[bytes, Depends(_body)]


def routes(index: Index) -> APIRouter:
    router, store = APIRouter(prefix="/api"), index.store
    model_lock = threading.Lock()  # one call uses every core already
    decoders = threading.Semaphore(core_count())  # a decoded photo can take a gigabyte

    def photo(number: int) -> tuple[str, int]:
        for path, vector in store.run("SELECT path, vector FROM photos WHERE id = ? AND vector", number).fetchall():
            return os.fsdecode(path), vector
        raise HTTPException(404, f"there is no photo {number}")

    def decoded(source: bytes | str) -> Image.Image:
        try:
            with decoders:
                return read_image(io.BytesIO(source) if isinstance(source, bytes) else source, at_least=640)
        except UnreadableFile as error:
            raise VmtError(f"the picture cannot be read: {error.cause}") from None

    def found(text: str, minus: str, image: Image.Image | Vector | None, within: str, top: int) -> dict[str, Any]:
        with model_lock:
            hits = index.search(text, top, image=image, minus=minus.split(","), within=within or None)
        return {"hits": list(map(_described, hits))}

    @router.get("/info")
    def info() -> dict[str, Any]:
        """The index's size, model and folders."""
        return {
            "count": len(index),
            "model": printable(store.fact("model")),
            "folders": list(map(printable, store.fact("roots"))),
        }

    @router.get("/photos")
    def photos(within: Text = "", top: Top = 60) -> dict[str, Any]:
        """The most recently changed photos."""
        newest = "SELECT path, id FROM photos WHERE vector AND path >= ? AND path < ? ORDER BY modified DESC LIMIT ?"
        rows = store.run(newest, *index.span(within or None), top)
        return {"hits": [_described(Hit(os.fsdecode(path), 0, number)) | {"score": None} for path, number in rows]}

    @router.get("/search")
    def search(q: Text = "", minus: Text = "", like: Number = None, within: Text = "", top: Top = 60) -> dict[str, Any]:
        """Photos for text, for the indexed photo `like`, or both. Commas part the terms of `minus`."""
        vector = None if like is None else Vector(store.vectors([photo(like)[1]])[1][0].astype(np.float32))
        return found(q, minus, vector, within, top)

    @router.post("/search")
    def search_by_picture(
        body: Upload, q: Text = "", minus: Text = "", within: Text = "", top: Top = 60
    ) -> dict[str, Any]:
        """The same, for the picture that is the request's body."""
        return found(q, minus, decoded(body), within, top)

    @router.post("/zero-shot")
    def zero_shot(
        body: Upload, label: Annotated[list[str], Query(max_length=MOST_LABELS)], like: Number = None
    ) -> dict[str, Any]:
        """A score for each label, and a map for the best one, for the body or for the indexed photo `like`."""
        picture, labels = decoded(body if like is None else photo(like)[0]), read_labels(label)
        with model_lock, torch.no_grad():
            embedder = index.embedder
            classifier = zero_shot_model(embedder, labels)
            logits = classifier.head(torch.from_numpy(index.vector_of(picture)).to(classifier.device))
            pixels = classifier.processor.images([picture]).to(classifier.device)
            heat = label_relevance(classifier, pixels, int(logits.argmax()))
        shown = as_jpeg(overlay(picture, classifier.processor, heat), VIEW_SIDE)
        return {
            "labels": [
                {"label": each.label, "score": each.score} for each in best_labels(classifier.card, logits, len(labels))
            ],
            "scoring": "sigmoid" if classifier.card.multi_label else "softmax",
            "picture": _data_url(as_jpeg(picture, 448)),
            "attention": _data_url(shown),
        }

    def picture_of(number: int, request: Request, small: bool) -> Response:
        path, vector = photo(number)
        # Another index may be served at this address tomorrow, with other photos under these ids.
        version = f'"{hash((index.folder, path, vector)):x}"'
        headers = {"ETag": version, "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == version:
            return Response(status_code=304, headers=headers)
        try:
            with decoders:
                jpeg = cached_thumbnail(index.folder, vector, path) if small else render(path, VIEW_SIDE)
        except UnreadableFile as error:
            raise HTTPException(404, f"photo {number} cannot be read now: {error.cause}") from None
        return Response(jpeg, media_type="image/jpeg", headers=headers)

    @router.get("/photos/{number}/thumbnail")
    def thumbnail(number: PhotoId, request: Request) -> Response:
        """A small JPEG."""
        return picture_of(number, request, small=True)

    @router.get("/photos/{number}/view")
    def view(number: PhotoId, request: Request) -> Response:
        """A JPEG at full size, or 4,096 pixels at most."""
        return picture_of(number, request, small=False)

    return router


def _described(hit: Hit) -> dict[str, Any]:
    return {"id": hit.id, "name": printable(Path(hit.path).name), "path": printable(hit.path), "score": hit.score}


def _data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
