"""Photos as browsers can show them."""

import io
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from PIL import Image

from vmt.data.io.images import scaled_to

THUMBNAIL_SIDE, VIEW_SIDE = 480, 4096


def as_jpeg(picture: Image.Image, side: int) -> bytes:
    """Encoded anew: upright, in a format that all browsers know, and without its location or other metadata."""
    buffer = io.BytesIO()
    (scaled_to(picture, side) if max(picture.size) > side else picture).save(buffer, "JPEG", quality=86)
    return buffer.getvalue()


class Thumbnails:
    """A cache in the index's folder, by vector id, which changes with a photo's content."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "thumbnails.sqlite"

    def get(self, vector: int) -> bytes | None:
        return next((jpeg for (jpeg,) in self._run("SELECT jpeg FROM stills WHERE vector = ?", vector)), None)

    def put(self, vector: int, jpeg: bytes) -> None:
        self._run("REPLACE INTO stills VALUES (?, ?)", vector, jpeg)

    def _run(self, statement: str, *values: object) -> list[tuple[bytes]]:
        # It is only a cache: on a full or read-only disk the page works without it.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("DROP TABLE IF EXISTS thumbnails")  # that of 0.3.0 may hold one photo under another's id
            db.execute("CREATE TABLE IF NOT EXISTS stills (vector INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)")
            return db.execute(statement, values).fetchall()
        return []
