"""An index's records, in SQLite. They are the whole truth; all else in the folder can be made again."""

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

FORMAT = 1
FILE = "index.sqlite"

# Paths are bytes, as file names need not be valid text. Vectors go by the file's content, so a
# moved or copied photo needs no encoding. Ids are never used again, so a stale one finds nothing.
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA user_version = {FORMAT};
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

    def forget_vectors(self, ids: list[int]) -> None:
        """Their photos then look changed, so that the next update encodes them."""
        among = "IN (SELECT value FROM json_each(?))"
        self.run(f"UPDATE photos SET vector = NULL, size = -1 WHERE vector {among}", json.dumps(ids))
        self.run(f"DELETE FROM vectors WHERE id {among}", json.dumps(ids))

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
        wanted = "SELECT id, vector FROM vectors WHERE id IN (SELECT value FROM json_each(?))"
        rows = self.run(wanted, json.dumps(list(ids))).fetchall()
        return _arrays(rows) if rows else (np.empty(0, int), np.empty((0, self.fact("width")), np.float16))


def _arrays(rows: list[tuple[int, bytes]]) -> tuple[np.ndarray, np.ndarray]:
    ids, blobs = zip(*rows, strict=True)
    return np.array(ids), np.frombuffer(bytearray().join(blobs), "<f2").reshape(len(ids), -1)
