"""Remote files, streamed in blocks through a bounded cache on disk that all of a machine's processes share."""

import hashlib
import io
import os
import re
import shutil
import uuid
import zlib
from contextlib import suppress
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

from vmt.base.errors import Unreachable, require
from vmt.base.files import cache_folder
from vmt.data.io import remote

BLOCK = 8 << 20
_USUAL_GB = "20"
_STORES_BETWEEN_SWEEPS = 16
_OURS = re.compile(r"[0-9a-f]{32}-\d+(\.[0-9a-f]{32})?")
_stores = count()


def read_range(url: str, start: int, size: int) -> bytes:
    """From a file that `remote.look_up` has found. The block that `start` is in is fetched whole, and kept."""
    end, pieces, first = min(start + size, remote.versions[url].size), [], start // BLOCK
    while start < end:
        number, within = divmod(start, BLOCK)
        wanted = min(end - start, BLOCK - within)
        piece = _cached(url, number, within, wanted)
        if len(piece) < wanted:  # the rest of a later block is for another part of the epoch
            piece = _fetched(url, number * BLOCK, BLOCK if number == first else wanted)[within : within + wanted]
        pieces.append(piece)
        start += wanted
    return b"".join(pieces)


def checksum_of(url: str) -> int:
    pieces = (read_range(url, start, BLOCK) for start in range(0, remote.versions[url].size, BLOCK))
    return reduce(lambda total, piece: zlib.crc32(piece, total), pieces, 0)


def open_remote(url: str) -> io.BufferedReader:
    return io.BufferedReader(_Seekable(url), 1 << 16)


class _Seekable(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self.url, self.position = url, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, remote.versions[self.url].size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        content = read_range(self.url, self.position, min(len(buffer), BLOCK - self.position % BLOCK))
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)


def _path(url: str, number: int) -> Path:
    name = hashlib.sha256(f"{remote.versions[url].key} {BLOCK}".encode(errors="replace")).hexdigest()[:32]
    return cache_folder("blocks") / f"{name}-{number}"


def _cached(url: str, number: int, within: int, size: int) -> bytes:
    with suppress(OSError), _path(url, number).open("rb") as file:
        file.seek(within)
        return file.read(size)
    return b""


def _fetched(url: str, start: int, size: int) -> bytes:
    """Each whole block that arrives is stored."""
    length = remote.versions[url].size
    content = remote.fetch(url, start, min(start + size, length))
    first = 0 if len(content) == length else start
    for at in range(0, len(content), BLOCK):
        if len(block := content[at : at + BLOCK]) == min(BLOCK, length - first - at):
            _store(_path(url, (first + at) // BLOCK), block)
    return content[start - first : start - first + size]


def _store(path: Path, block: bytes) -> None:
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # the data may be private
        if next(_stores) % _STORES_BETWEEN_SWEEPS == 0:
            _sweep(path.parent)
        partial.write_bytes(block)
        with suppress(FileNotFoundError):  # another process has swept it
            partial.replace(path)
    except OSError as error:  # without a cache, every picture would fetch a whole block
        with suppress(OSError):
            partial.unlink()
        raise Unreachable(f"streaming needs room in {path.parent} ({error.strerror}); VMT_CACHE moves it") from None


def _sweep(folder: Path) -> None:
    """Delete the oldest blocks, until the rest are within the limit and take half of the room at most."""
    limit = os.environ.get("VMT_STREAM_CACHE_GB", _USUAL_GB)
    require(re.fullmatch(r"\d+(\.\d+)?", limit), f"VMT_STREAM_CACHE_GB must be a number, not {limit!r}")
    blocks = []
    for entry in os.scandir(folder):
        if _OURS.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                blocks.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    used = sum(size for _, size, _ in blocks)
    room = min(float(limit) * 1e9, (used + shutil.disk_usage(folder).free) / 2)
    for _, size, path in sorted(blocks):
        if used <= room:
            break
        Path(path).unlink(missing_ok=True)
        used -= size
