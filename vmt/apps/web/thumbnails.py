"""Photos as browsers can show them."""

import io
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from PIL import Image

from vmt.data.io.images import read_image, scaled_to

THUMBNAIL_SIDE, VIEW_SIDE = 480, 4096


def as_jpeg(picture: Image.Image, side: int) -> bytes:
    """Encoded anew: upright, in a format that all browsers know, and without its location or other metadata."""
    buffer = io.BytesIO()
    (scaled_to(picture, side) if max(picture.size) > side else picture).save(buffer, "JPEG", quality=86)
    return buffer.getvalue()


def render(path: str, side: int) -> bytes:
    return as_jpeg(read_image(path, at_least=side * 2 // 3), side)


def cached_thumbnail(folder: Path, vector: int, path: str) -> bytes:
    """The cache is in the index's folder, by vector id, which changes with a photo's content."""
    for (cached,) in _run(folder, "SELECT jpeg FROM thumbnails WHERE vector = ?", vector):
        return cached
    jpeg = render(path, THUMBNAIL_SIDE)
    _run(folder, "REPLACE INTO thumbnails VALUES (?, ?)", vector, jpeg)
    return jpeg


def _run(folder: Path, statement: str, *values: object) -> list[tuple[bytes]]:
    # It is only a cache: on a full or read-only disk the page works without it.
    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / "thumbnails.sqlite", isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("CREATE TABLE IF NOT EXISTS thumbnails (vector INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)")
        return db.execute(statement, values).fetchall()
    return []
