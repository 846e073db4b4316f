"""The routes that give an indexed photo or video itself."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from PIL import Image

from vmt.apps.search.index import Index
from vmt.apps.web.admission import ADMITTED
from vmt.apps.web.parameters import Seconds
from vmt.apps.web.thumbnails import THUMBNAIL_SIDE, VIEW_SIDE, Thumbnails, as_jpeg
from vmt.base.console import printable
from vmt.base.errors import UnreadableFile
from vmt.base.threads import core_count
from vmt.data.io.images import read_image
from vmt.data.io.video import clip_of, frame_at, start_of

PhotoId = Annotated[int, Path(ge=0, lt=1 << 62)]
_CLIP_SECONDS = 20


@dataclass(frozen=True)
class Item:
    """A photo, or a scene of a video."""

    path: str
    vector: int
    indexed: tuple[int, int]
    """The file's size and time of change when it was indexed."""
    still: float | None = None
    """The time of the frame that stands for a scene."""

    def state(self) -> tuple[int, int] | None:
        with suppress(OSError):
            return (found := os.stat(self.path)).st_size, found.st_mtime_ns
        return None


class Media:
    def __init__(self, index: Index) -> None:
        self.index, self.thumbnails = index, Thumbnails(index.folder)
        self.decoders = threading.Semaphore(core_count())  # a decoded photo can take a gigabyte

    def item(self, number: int, time: float | None = None) -> Item:
        store, wanted = self.index.store, "SELECT path, vector, size, modified FROM photos WHERE id = ? AND vector"
        for path, vector, size, modified in store.run(wanted, number).fetchall():
            vector, still = store.scene_at(vector, time or 0) or (vector, None)
            return Item(os.fsdecode(path), vector, (size, modified), still)
        raise HTTPException(404, f"there is no photo {number}")

    def decoded(self, source: bytes | Item, at_least: int = 640) -> Image.Image:
        with self.decoders:
            if isinstance(source, Item) and source.still is not None:
                return frame_at(source.path, source.still)
            return read_image(source.path if isinstance(source, Item) else source, at_least)

    def jpeg(self, item: Item, side: int) -> bytes:
        return as_jpeg(self.decoded(item, side * 2 // 3), side)

    def thumbnail(self, item: Item) -> bytes:
        """It is kept only if it was made from the very file that was indexed."""
        if (jpeg := self.thumbnails.get(item.vector)) is None:
            before, jpeg = item.state(), self.jpeg(item, THUMBNAIL_SIDE)
            if before == item.indexed == item.state():
                self.thumbnails.put(item.vector, jpeg)
        return jpeg


def media_routes(media: Media, originals: bool) -> APIRouter:
    router = APIRouter(prefix="/photos/{number}", default_response_class=Response)

    def answer(request: Request, item: Item, make: Callable[[], bytes], kind: str = "image/jpeg") -> Response:
        # Another index may be served at this address tomorrow, with other photos under these ids.
        version = f'"{hash((media.index.folder, item, item.state())):x}"'
        headers = {"ETag": version, "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == version:
            return Response(status_code=304, headers=headers)
        try:
            return Response(make(), media_type=kind, headers=headers)
        except UnreadableFile as error:
            raise HTTPException(404, f"this file cannot be read now: {error.cause}") from None

    @router.get("/thumbnail")
    def thumbnail(number: PhotoId, request: Request, time: Seconds = None) -> Response:
        """A small JPEG; of a video, for the scene at `time`."""
        return answer(request, item := media.item(number, time), partial(media.thumbnail, item))

    @router.get("/view")
    def view(number: PhotoId, request: Request, time: Seconds = None) -> Response:
        """A JPEG at full size, or 4,096 pixels at most."""
        return answer(request, item := media.item(number, time), partial(media.jpeg, item, VIEW_SIDE))

    @router.get("/clip", dependencies=[ADMITTED])
    def clip(number: PhotoId, request: Request, time: Seconds = None) -> Response:
        """Twenty seconds of a video from `time`, encoded anew for any browser, with no sound and no metadata."""
        if (item := media.item(number)).still is None:
            raise HTTPException(404, f"photo {number} is not a video")
        with media.decoders:
            return answer(request, item, partial(clip_of, item.path, time or 0, _CLIP_SECONDS), "video/mp4")

    @router.get("/timeline", response_class=JSONResponse)
    def timeline(number: PhotoId) -> dict[str, float]:
        """The second at which a video's own clock starts. A player adds it to a hit's `time`."""
        return {"start": start_of(media.item(number).path)}

    @router.get("/original")
    def original(number: PhotoId) -> Response:
        """The file itself, under its name."""
        if not originals:
            raise HTTPException(403, "originals hold locations and other metadata; start the server with --originals")
        if (item := media.item(number)).state() != item.indexed:  # it could now be a link to any other file
            raise HTTPException(404, "this file has changed or gone since it was indexed; run `vmt index`")
        name, headers = printable(os.path.basename(item.path)), {"Cache-Control": "private, no-cache"}
        return FileResponse(item.path, filename=name, headers=headers)

    return router
