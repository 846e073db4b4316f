"""Files by their content: those that are in two splits, and those that have changed."""

import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from vmt.base.console import log
from vmt.base.errors import VmtError, some
from vmt.base.files import checksum as file_checksum
from vmt.base.threads import chunks, core_count, ordered_map
from vmt.data.io.members import member_size, read_member, remote_checksum
from vmt.data.strings import Strings

_MOST_BYTES_READ = 2 << 30


def content_digest(paths: Strings) -> str:
    """The same wherever the files are copied. Beyond 2 GB, it goes by all their sizes and some files' bytes."""

    def size(path: str) -> int:
        with suppress(OSError, ValueError):
            return member_size(path) or os.path.getsize(path)
        return 0

    def checksum(path: str) -> int:
        if (known := remote_checksum(path)) is not None:  # reading a sample of them would fetch every block
            return known
        with suppress(OSError, ValueError, VmtError):  # whoever reads it as a picture will report it
            if (packed := read_member(path)) is not None:
                return zlib.crc32(packed)
            return file_checksum(Path(path)) if os.path.isfile(path) else 0
        return 0

    sizes = np.fromiter(map(size, paths), np.int64, len(paths))
    every = 1 + int(sizes.sum()) // _MOST_BYTES_READ
    groups = chunks(paths.take(range(0, len(paths), every)), 64)
    sums = list(chain.from_iterable(ordered_map(lambda group: list(map(checksum, group)), groups, core_count())))
    return hashlib.sha256(sizes.tobytes() + np.array(sums, np.int64).tobytes()).hexdigest()[:16]


def report_copies(train: Strings, val: Strings) -> None:
    if copies := identical_files(train, val):
        pairs = (f"{val[index]} = {twin}" for index, twin in copies.items())
        log.warning(f"validation scores will be too high, as copies are in both splits: {some(pairs, 3)}")


def identical_files(first: Iterable[str], second: Strings) -> dict[int, str]:
    """For each index into `second` whose bytes are in `first` too, that file of `first`."""

    def size(path: str) -> int:
        return os.path.getsize(path) if os.path.isfile(path) else 0

    def digest(path: str, length: int = -1) -> bytes | str:
        try:
            with open(path, "rb") as file:
                return hashlib.sha256(file.read(length)).digest()
        except OSError:
            return path  # whoever reads it as a picture will report it

    starts: dict[int, dict[bytes | str, list[int]]] = {}
    for index, path in enumerate(second):
        if length := size(path):
            starts.setdefault(length, {}).setdefault(digest(path, 4096), []).append(index)
    copies: dict[int, str] = {}
    whole: dict[bytes | str, list[int]] = {}
    for path in first:
        if (alike := starts.get(size(path))) and (start := digest(path, 4096)) in alike:
            while alike[start]:  # each file is read whole at most once
                index = alike[start].pop()
                whole.setdefault(digest(second[index]), []).append(index)
            copies |= dict.fromkeys(whole.pop(digest(path), []), path)
    return copies
