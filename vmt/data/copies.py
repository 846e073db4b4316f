"""Files that are in two splits."""

import hashlib
import os
from collections.abc import Iterable

from vmt.base.console import log
from vmt.base.errors import some
from vmt.data.strings import Strings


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
