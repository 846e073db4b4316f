"""Bringing an index in line with a folder, doing only what changed."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from vmt.apps.search.store import File, Store, below
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, require
from vmt.base.threads import ordered_map
from vmt.data.io.walk import VIDEO_SUFFIXES, walk

if TYPE_CHECKING:
    from vmt.apps.embedder import Embedder


@dataclass
class Changes:
    """Counts of photos and videos. An edited one counts as added."""

    added: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    failed: int = 0


class Update:
    """Every photo is committed as it is done, and removals come last, so a kill loses nothing."""

    def __init__(self, store: Store, root: str, changes: Changes) -> None:
        self.store, self.root, self.changes = store, root, changes
        rows = store.run(
            "SELECT path, size, modified, mounted, error FROM photos WHERE path >= ? AND path < ?", *below(root)
        )
        self.unseen = {row[0]: row[1:] for row in rows}
        self.unlisted: list[bytes] = []

    def add(self, embedder: Callable[[], "Embedder"], prune: bool) -> None:
        known = len(self.unseen)
        changed = list(self._changed_files())
        require(
            prune or not known or len(self.unseen) < known or changed,
            f"{self.root} is empty, but the index has {known:,} photos from it, and keeps them in case a drive "
            "is unplugged; --prune removes them",
        )
        self._add_photos([file for file in changed if not _is_video(file)], embedder)
        for file, digest in self._unknown([file for file in changed if _is_video(file)], "videos"):
            from vmt.apps.search.scenes import scenes_of

            try:
                self._place_new(file, self.store.add_scenes(digest, scenes_of(os.fsdecode(file.path), embedder())))
            except UnreadableFile as error:
                self._place_new(file, error)

    def _unknown(self, files: list[File], unit: str) -> Iterator[tuple[File, bytes]]:
        """Those whose content has no vector yet, with its digest. The others are recorded."""
        for file, digest in track(ordered_map(_digest, files, 4), "indexing", unit, len(files)) if files else ():
            if isinstance(digest, OSError):  # it may pass, so it is not recorded
                self._fail(file.path, digest.strerror)
            elif vector := self.store.vector_id(digest):
                self._place_known(file, vector)
            else:
                yield file, digest

    def _add_photos(self, files: list[File], embedder: Callable[[], "Embedder"]) -> None:
        waiting: deque[tuple[File, bytes]] = deque()

        def to_encode() -> Iterator[str]:
            for file, digest in self._unknown(files, "photos"):
                waiting.append((file, digest))
                yield os.fsdecode(file.path)

        paths = to_encode()
        if (first := next(paths, None)) is None:
            return
        for _, row in embedder().stream(chain([first], paths)):
            file, digest = waiting.popleft()
            self._place_new(
                file, row if isinstance(row, UnreadableFile) else self.store.add_vector(digest, row.numpy())
            )

    def _place_new(self, file: File, vector: int | UnreadableFile) -> None:
        if isinstance(vector, UnreadableFile):
            self.store.put(file, None, vector.cause)
            self._fail(file.path, vector.cause)
        else:
            self.store.put(file, vector)
            self.changes.added += 1

    def remove(self, prune: bool) -> None:
        """Forget the photos that are gone, but not those that are only out of reach."""
        kept = 0
        for path, (_, _, mounted, error) in self.unseen.items():
            if not prune and self._out_of_reach(path, mounted):
                kept += 1
            elif self.store.run("DELETE FROM photos WHERE path = ?", path).rowcount and error is None:
                self.changes.removed += 1
        if kept:
            log.warning(f"kept {kept:,} photos of {self.root} that are out of reach; --prune removes them")

    def _changed_files(self) -> Iterator[File]:
        def note_unlisted(error: OSError) -> None:
            self.unlisted.append(below(error.filename)[0])
            self.changes.failed += not isinstance(error, FileNotFoundError)  # a drive may be unplugged
            log.warning(f"{error.filename}: {error.strerror}")

        drive = os.stat(self.root).st_dev
        for path in map(os.fsencode, walk(self.root, note_unlisted, videos=True)):
            known = self.unseen.pop(path, None)
            try:
                found = os.stat(path)
            except OSError as error:
                self._fail(path, error.strerror)
                continue
            if known is None or known[:2] != (found.st_size, found.st_mtime_ns):
                yield File(path, found.st_size, found.st_mtime_ns, found.st_dev != drive)
            elif known[3] is None:
                self.changes.unchanged += 1
            else:
                self._fail(path, known[3])

    def _place_known(self, file: File, vector: int) -> None:
        """A file whose content has a vector already: it was touched, moved or copied."""
        twins = self.store.run("SELECT path FROM photos WHERE vector = ? ORDER BY id LIMIT 100", vector).fetchall()
        left = next((path for (path,) in twins if path in self.unseen or not os.path.lexists(path)), None)
        if self.store.value("SELECT vector FROM photos WHERE path = ?", file.path) == vector:
            self.changes.unchanged += 1
        elif left:
            self.store.run("UPDATE OR REPLACE photos SET path = ? WHERE path = ?", file.path, left)
            self.changes.moved += 1
        else:
            self.changes.added += 1
        self.store.put(file, vector)

    def _out_of_reach(self, path: bytes, mounted: bool) -> bool:
        if path.startswith(tuple(self.unlisted)):
            return True
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        if not os.path.exists(path) or not os.path.isdir(self.root):  # a link to a drive that is gone
            return True
        return mounted and os.stat(path).st_dev == os.stat(self.root).st_dev

    def _fail(self, path: bytes | str, cause: str | None) -> None:
        self.changes.failed += 1
        log.warning(f"{os.fsdecode(path)}: {cause}")


def _is_video(file: File) -> bool:
    return os.fsdecode(file.path).lower().endswith(VIDEO_SUFFIXES)


def _digest(file: File) -> tuple[File, bytes | OSError]:
    try:
        if not os.path.isfile(file.path):  # opening a pipe would wait for ever
            return file, OSError(0, "not a regular file")
        with open(file.path, "rb") as opened:
            return file, hashlib.file_digest(opened, "sha256").digest()[:16]
    except OSError as error:
        return file, error
