"""Pictures that are decoded once, and kept for the later epochs."""

import os
import shutil
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import IO, Any

import numpy as np
import psutil

from vmt.base import world
from vmt.base.errors import UnreadableFile
from vmt.data.io.jpeg import Cut, whole
from vmt.data.strings import Strings

_SHAPE = struct.Struct("qq")
_SAMPLED = 8
_SPARE = 4  # a picture's slot over the largest of those sampled


class Decoded:
    """Parts of what `decode` gives for each path. They are the same whether it is kept or not.

    If all of them fit in half of the free memory and disk, they are kept in a nameless, sparse file with a slot for
    each. Workers share it through the page cache, so it needs no shared memory, and a killed run leaves nothing.
    """

    _file: IO[bytes] | None = None

    def __init__(self, paths: Strings, decode: Callable[[str, Cut], np.ndarray]) -> None:
        self.paths, self.decode = paths, decode
        sizes = []
        for index in range(0, len(paths), len(paths) // _SAMPLED + 1):
            with suppress(UnreadableFile):
                sizes.append(decode(paths[index], whole).nbytes)
        self._slot = _SHAPE.size + _SPARE * max(sizes, default=0)
        if sizes and np.mean(sizes) * len(paths) < _room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    @property
    def keeps(self) -> bool:
        return self._file is not None

    def part(self, index: int, cut: Cut) -> np.ndarray:
        """(rows, columns, 3) in bytes. Of a kept picture, only those rows are read."""
        if self._file is None:
            return self.decode(self.paths[index], cut)
        file, start = self._file.fileno(), index * self._slot
        height, width = _SHAPE.unpack(os.pread(file, _SHAPE.size, start).ljust(_SHAPE.size, b"\0"))
        if height and width:
            rows, columns = cut(height, width)
            pixels = np.empty((rows.stop - rows.start, width, 3), np.uint8)
            os.preadv(file, [pixels.data], start + _SHAPE.size + 3 * width * rows.start)
            return pixels[:, columns]
        pixels = self.decode(self.paths[index], whole)
        with suppress(OSError):  # with a full disk, it is only slower
            fits = _SHAPE.size + pixels.nbytes <= self._slot
            if fits and os.pwrite(file, pixels.data, start + _SHAPE.size) == pixels.nbytes:
                os.pwrite(file, _SHAPE.pack(*pixels.shape[:2]), start)  # last, as it marks the slot as whole
        return pixels[cut(*pixels.shape[:2])]

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned, and not forked, is handed the file. Any other copy keeps nothing."""
        return vars(self) | {"_file": DupFd(self._file.fileno()) if self._file and get_spawning_popen() else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _file=state["_file"] and os.fdopen(state["_file"].detach(), "r+b"))

    def forget(self) -> None:
        """Free what is kept, and keep nothing more."""
        if self._file:
            self._file.close()
        self._file = None

    __del__ = forget


def _room() -> float:
    free = min(psutil.virtual_memory().available, shutil.disk_usage(tempfile.gettempdir()).free)
    return free / 2 / world.local_size()
