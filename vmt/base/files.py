"""Reading vmt's own files, and the cache of what it can work out again."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmt.base.errors import VmtError
from vmt.base.outputs import claimed, replacing

PathLike = str | os.PathLike[str]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise VmtError(f"{path} is not valid JSON: {error}") from None


def checksum(path: Path) -> int:
    """The file's CRC-32."""
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def cache_folder(topic: str) -> Path:
    """Where vmt keeps what it can work out again. `VMT_CACHE` moves it."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("VMT_CACHE") or user_cache_dir("vmt")) / topic


def state_of(*paths: Path) -> str:
    """Changes whenever these files do. It reads none of them."""
    facts = [(str(path), (about := path.stat()).st_size, about.st_mtime_ns, about.st_ctime_ns) for path in paths]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def cached_bytes(topic: str, key: object, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gives for this JSON `key`: from the cache, unless it is not there or fails its checksum."""

    def seal(content: bytes) -> bytes:
        return zlib.crc32(content, 1).to_bytes(4)  # it starts at 1, so that a file of zeros never passes

    path = cache_folder(topic) / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:4] == seal(content := stored[4:]):
            return content
    content = compute()
    with suppress(OSError), replacing(path, claimed) as partial:  # with a full or read-only cache, it is only slower
        partial.write_bytes(seal(content) + content)
    return content


def remembered[T](topic: str, key: object, compute: Callable[[], T]) -> T:
    """The same, for a value that JSON can hold."""
    return json.loads(cached_bytes(topic, key, lambda: json.dumps(compute()).encode()))
