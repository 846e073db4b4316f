"""A bound on the requests that wait for the model, and on the bytes that they hold."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

MOST_UPLOAD_BYTES = 100 << 20
_MOST_HELD_BYTES = 400 << 20
_LONGEST_SILENCE = 20  # seconds; a stalled upload must not keep its place


class Admission:
    """Only the event loop's thread changes it."""

    def __init__(self, places: int) -> None:
        self.places, self.taken, self.held = places, 0, 0


def _busy() -> HTTPException:
    return HTTPException(503, "the server is busy; try again in a moment", {"Retry-After": "1"})


async def _admitted(request: Request) -> AsyncIterator[bytes]:
    """The request's body. A refused one is never read into memory."""
    admission: Admission = request.app.state.admission
    too_large = HTTPException(413, f"the picture is larger than {MOST_UPLOAD_BYTES >> 20} MB")
    if int(request.headers.get("content-length", 0)) > MOST_UPLOAD_BYTES:
        raise too_large
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file itself as the body, as with `curl --data-binary @FILE`, and no form")
    if admission.taken >= admission.places:
        raise _busy()
    admission.taken += 1
    parts, size, stream = [], 0, request.stream()
    try:
        while True:
            try:
                part = await asyncio.wait_for(anext(stream, b""), _LONGEST_SILENCE)
            except TimeoutError:
                raise HTTPException(408, "the upload has stalled") from None
            if not part:
                break
            size, admission.held = size + len(part), admission.held + len(part)
            if size > MOST_UPLOAD_BYTES or admission.held > _MOST_HELD_BYTES:
                raise too_large if size > MOST_UPLOAD_BYTES else _busy()
            parts.append(part)
        parts = [b"".join(parts)]
        yield parts[0]
    finally:
        admission.taken, admission.held = admission.taken - 1, admission.held - size


ADMITTED = Depends(_admitted, scope="function")
Body = Annotated[bytes, ADMITTED]


def body_of(kind: str) -> dict[str, object]:
    """What the OpenAPI schema says of a body that is a picture or a text."""
    media, schema = ("text/plain", {}) if kind == "text" else ("application/octet-stream", {"format": "binary"})
    return {"requestBody": {"description": f"The {kind}", "content": {media: {"schema": {"type": "string", **schema}}}}}
