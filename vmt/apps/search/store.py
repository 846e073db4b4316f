"""An index's records, in SQLite. They are the whole truth; all else in the folder can be made again."""

import hashlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vmt.base.errors import VmtError, check_format
from vmt.base.outputs import replacing

FORMAT = 2
"""An index has format 1 until its first video, which adds the table of scenes."""
FILE = "index.sqlite"

# Paths are bytes, as file names need not be valid text. Vectors go by the file's content, so a
# moved or copied photo needs no encoding. Ids are never used again, so a stale one finds nothing.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA user_version = 1;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE vectors (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE, vector BLOB NOT NULL);
CREATE TABLE photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    mounted INTEGER NOT NULL,
    vector INTEGER REFERENCES vectors,
    error TEXT
);
CREATE INDEX photos_by_vector ON photos (vector);
PRAGMA journal_mode = WAL;
"""
# A video's record has the vector of its first scene, which each of its scenes names as `first`.
_SCENES = (
    "CREATE TABLE scenes (vector INTEGER PRIMARY KEY, first INTEGER NOT NULL, time REAL NOT NULL, still REAL NOT NULL)",
    "CREATE INDEX scenes_by_first ON scenes (first, time)",
    f"PRAGMA user_version = {FORMAT}",
)
AMONG = "IN (SELECT value FROM json_each(?))"


class Scene(NamedTuple):
    time: float
    still: float
    """When it starts, and when the frame that was encoded shows."""
    vector: np.ndarray


class File(NamedTuple):
    path: bytes
    size: int
    modified: int
    mounted: bool
    """Whether it is on another drive than the folder that it was found under."""


def below(folder: str) -> tuple[bytes, bytes]:
    """The range of the paths in `folder`, for `path >= ? AND path < ?`."""
    start = os.fsencode(os.path.join(folder, ""))
    return start, start[:-1] + bytes([start[-1] + 1])


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise VmtError(f"{path}: {error}") from None


class _Connection:
    """Closed when its thread or the program ends, which moves what the log holds into the one file."""

    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self.db.close)
        self.db.execute("PRAGMA synchronous = NORMAL")  # with WAL, a power cut still cannot corrupt


class Store:
    """Each statement commits by itself. Each thread has its own connection."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._local = threading.local()
        check_format(self.path, self.value("PRAGMA user_version") or None, FORMAT)

    @staticmethod
    def create(folder: Path, facts: dict[str, Any]) -> None:
        with replacing(folder / FILE) as partial, closing(sqlite3.connect(partial, isolation_level=None)) as db:
            rows = [(name, json.dumps(each)) for name, each in facts.items()]
            with _naming(folder / FILE):
                db.executescript(_SCHEMA)
                db.executemany("INSERT INTO facts VALUES (?, ?)", rows)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        with _naming(self.path):
            if not hasattr(self._local, "connection"):
                self._local.connection = _Connection(self.path)
            return self._local.connection.db.execute(statement, values)

    def value(self, statement: str, *values: object) -> Any:
        with _naming(self.path):
            rows = self.run(statement, *values).fetchall()
        return rows[0][0] if rows else None

    def fact(self, name: str) -> Any:
        try:
            return json.loads(self.value("SELECT value FROM facts WHERE name = ?", name) or "null")
        except ValueError:
            raise VmtError(f"{self.path} is damaged in its {name!r}; delete the index, and make it again") from None

    def set_fact(self, name: str, value: object) -> None:
        self.run("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def put(self, file: File, vector: int | None, error: str | None = None) -> None:
        self.run(
            "INSERT INTO photos (path, size, modified, mounted, vector, error) VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
            "ON CONFLICT (path) DO UPDATE SET size = ?2, modified = ?3, mounted = ?4, vector = ?5, error = ?6",
            *file,
            vector,
            error,
        )

    def vector_id(self, digest: bytes) -> int | None:
        return self.value("SELECT id FROM vectors WHERE digest = ?", digest)

    def add_vector(self, digest: bytes, vector: np.ndarray) -> int:
        add = "INSERT INTO vectors (digest, vector) VALUES (?, ?) RETURNING id"
        return self.vector_id(digest) or self.value(add, digest, vector.astype("<f2").tobytes())

    @property
    def has_scenes(self) -> bool:
        return self.value("PRAGMA user_version") > 1

    def add_scenes(self, digest: bytes, scenes: list[Scene]) -> int:
        """All of them or none. Gives the id of the first one's vector, which goes by the file's own digest."""
        self.run("BEGIN IMMEDIATE")
        with _naming(self.path), self._local.connection.db:
            for statement in () if self.has_scenes else _SCENES:
                self.run(statement)
            first = self.add_vector(digest, scenes[0].vector)
            for number, scene in enumerate(scenes):
                own = hashlib.sha256(digest + b"%d" % number).digest()[:16]
                vector = self.add_vector(own, scene.vector) if number else first
                self.run("REPLACE INTO scenes VALUES (?, ?, ?, ?)", vector, first, scene.time, scene.still)
        return first

    def scenes_of(self, ids: list[int]) -> dict[int, tuple[int, float]]:
        """For those vectors that are scenes: the vector of their video's record, and their time."""
        wanted = f"SELECT vector, first, time FROM scenes WHERE vector {AMONG}"
        return {row[0]: row[1:] for row in self.run(wanted, json.dumps(ids))} if self.has_scenes else {}

    def scene_at(self, first: int, time: float) -> tuple[int, float] | None:
        """The vector and the still's time of the video's scene that starts nearest to `time`. None for a photo."""
        wanted = "SELECT vector, still FROM scenes WHERE first = ? ORDER BY abs(time - ?) LIMIT 1"
        return next(iter(self.run(wanted, first, time).fetchall()), None) if self.has_scenes else None

    def forget_vectors(self, ids: list[int]) -> None:
        """Their photos or videos then look changed, so that the next update encodes them."""
        listed = json.dumps([*ids, *(first for first, _ in self.scenes_of(ids).values())])
        self.run(f"UPDATE photos SET vector = NULL, size = -1 WHERE vector {AMONG}", listed)
        self.run(f"DELETE FROM vectors WHERE id {AMONG}", listed)

    def drop_unused_vectors(self) -> None:
        unused = "SELECT id FROM vectors EXCEPT SELECT vector FROM photos"
        if self.has_scenes:
            gone = "NOT EXISTS (SELECT 1 FROM photos WHERE photos.vector = first)"
            self.run(
                f"DELETE FROM vectors WHERE id IN (SELECT first FROM scenes WHERE {gone})"
            )  # it marks them as whole
            self.run(f"DELETE FROM scenes WHERE {gone}")
            unused += " EXCEPT SELECT vector FROM scenes"
        self.run(f"DELETE FROM vectors WHERE id IN ({unused})")

    def vector_count(self) -> int:
        return self.value("SELECT count(*) FROM vectors")

    def vectors_after(self, last: int, block: int = 8192) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of ids and their (count, width) vectors in fp16, in order of id."""
        while rows := self.run(
            "SELECT id, vector FROM vectors WHERE id > ? ORDER BY id LIMIT ?", last, block
        ).fetchall():
            yield _arrays(rows)
            last = rows[-1][0]

    def vectors(self, ids: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """Those of `ids` that still exist."""
        wanted = f"SELECT id, vector FROM vectors WHERE id {AMONG}"
        rows = self.run(wanted, json.dumps(list(ids))).fetchall()
        return _arrays(rows) if rows else (np.empty(0, int), np.empty((0, self.fact("width")), np.float16))


def _arrays(rows: list[tuple[int, bytes]]) -> tuple[np.ndarray, np.ndarray]:
    ids, blobs = zip(*rows, strict=True)
    return np.array(ids), np.frombuffer(bytearray().join(blobs), "<f2").reshape(len(ids), -1)
