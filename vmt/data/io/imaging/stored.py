"""What each format's decoder returns, and the means that they share.

Pillow gives up on a whole file for one faulty piece of metadata. So a decoder reads the little that matters
itself, and shows Pillow only the parts that hold pixels.
"""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vmt.data.io.imaging.pillow import Image, check_size

_STRIP_PIXELS = 1 << 20


class Cicp(NamedTuple):
    """Colour by the code points of ITU-T H.273, which HEIF and AVIF call nclx."""

    primaries: int
    transfer: int
    full_range: bool = True


@dataclass
class Depth:
    """What a file states about grey of more than 8 bits."""

    limits: tuple[float, float] | None = None  # the lowest and highest value
    significant_bits: int | None = None
    white_is_zero: bool = False
    no_data: float | None = None
    # From a strip to (rows, width), or (rows, width, 2) with 16-bit alpha, where Pillow has no mode that fits.
    unpack: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass
class Stored:
    """Decoded pixels as the file holds them, with what it says about showing them."""

    image: Image.Image
    size: tuple[int, int]  # of the whole picture, also if `image` is a draft
    orientation: int = 1
    profile: bytes | None = None
    cicp: Cicp | None = None
    depth: Depth = field(default_factory=Depth)


def load(image: Image.Image, at_least: int | None = None) -> Stored:
    size = image.size
    check_size(*size)
    if at_least:
        image.draft(None, (at_least, at_least))
    image.load()
    return Stored(image._new(image.im), size)  # a plugin's object holds on to its file, and redefines `reduce`


def strips(image: Image.Image, multiple: int = 1) -> Iterator[Image.Image]:
    """From the top down, each a multiple of so many rows. Work on strips needs little memory."""
    rows = max(_STRIP_PIXELS // image.width // multiple, 1) * multiple
    for top in range(0, image.height, rows):
        yield image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Fewer bytes at the end of the file, whatever a damaged header claims."""
    size = min(size, file.seek(0, io.SEEK_END) - offset)
    if size <= 0:
        return b""
    file.seek(offset)
    return file.read(size)


def spliced(file: BinaryIO, pieces: list[bytes | range]) -> BinaryIO:
    """A file made of new bytes and of ranges of `file`, which are read only when they are needed."""
    return io.BufferedReader(_Spliced(file, pieces))


class _Spliced(io.RawIOBase):
    def __init__(self, file: BinaryIO, pieces: list[bytes | range]) -> None:
        self.file, self.pieces, self.position = file, pieces, 0
        self.starts = [0, *accumulate(map(len, pieces))]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.starts[-1])[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self.starts, self.position) - 1
        if index == len(self.pieces):
            return 0
        part = self.pieces[index][self.position - self.starts[index] :][: len(buffer)]
        if isinstance(part, range):
            self.file.seek(part.start)
            part = self.file.read(len(part))
        buffer[: len(part)] = part
        self.position += len(part)
        return len(part)
