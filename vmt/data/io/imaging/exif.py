"""TIFF's directories of tags (IFDs), of which EXIF is made too. A broken tag costs only itself."""

import io
import re
import struct
from contextlib import suppress
from typing import BinaryIO

from vmt.data.io.imaging.stored import read_at

ORIENTATION = 274
_ASCII, _LONG, _RATIONALS = 2, 4, (5, 10)
_CODES = dict(enumerate(("B", "B", "H", "I", "II", "b", "B", "h", "i", "ii", "f", "d"), 1)) | {16: "Q", 17: "q"}
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\b""")


class Directory:
    """The directory at `offset`, or the first one, of a classic TIFF or a BigTIFF."""

    def __init__(self, file: BinaryIO, offset: int | None = None) -> None:
        header = read_at(file, 0, 16)
        self.file, self.order = file, "<" if header.startswith(b"II") else ">"
        big = 43 in header[2:4]
        self.pointer, self.count = (struct.Struct(self.order + code) for code in ("QQ" if big else "IH"))
        self.entry = struct.Struct(self.order + ("HHQ8s" if big else "HHI4s"))
        self.offset = offset or self.pointer.unpack_from(header, self.pointer.size)[0]
        (count,) = self.count.unpack(read_at(file, self.offset, self.count.size))
        size = min(count, 0xFFFF) * self.entry.size
        table = read_at(file, self.offset + self.count.size, size + self.pointer.size)
        self.whole = len(table) >= size
        self.next = self.pointer.unpack(table[size:])[0] if len(table) == size + self.pointer.size else 0
        self.entries: dict[int, tuple[int, int, bytes]] = {}  # type, count, and the value or its offset
        for tag, kind, count, value in self.entry.iter_unpack(table[: len(table) // self.entry.size * self.entry.size]):
            self.entries.setdefault(tag, (kind, count, value))

    def content(self, tag: int) -> bytes:
        kind, count, value = self.entries.get(tag, (0, 0, b""))
        size = count * struct.calcsize(self.order + _CODES.get(kind, ""))
        return value[:size] if size <= len(value) else read_at(self.file, self.pointer.unpack(value)[0], size)

    def number(self, tag: int) -> float | None:
        """The tag's first value, of whatever type it is."""
        with suppress(KeyError, ValueError, ZeroDivisionError, struct.error):
            kind = self.entries[tag][0]
            if kind == _ASCII:
                return float(self.content(tag).rstrip(b"\0"))
            values = struct.unpack_from(self.order + _CODES[kind], self.content(tag))
            return values[0] / values[1] if kind in _RATIONALS else values[0]
        return None

    def replace(self, tag: int, value: int) -> None:
        if tag in self.entries:
            self.entries[tag] = (_LONG, 1, struct.pack(self.order + "I", value))

    def packed(self, tags: set[int]) -> bytes:
        """As the last directory of its file, with only these tags."""
        kept = [self.entry.pack(tag, *self.entries[tag]) for tag in sorted(tags & self.entries.keys())]
        return self.count.pack(len(kept)) + b"".join(kept) + self.pointer.pack(0)


def orientation_of(exif: bytes | Directory, xmp: bytes = b"") -> int:
    """From 1 to 8. XMP counts only where EXIF says nothing."""
    stated = None
    if isinstance(exif, Directory):
        stated = exif.number(ORIENTATION)
    elif start := re.search(rb"II\*\0|MM\0\*", exif[:32]):  # writers differ in what they put before it
        with suppress(struct.error):
            stated = Directory(io.BytesIO(exif[start.start() :])).number(ORIENTATION)
    if stated is None and (match := _XMP_ORIENTATION.search(xmp)):
        stated = int(match[1])
    return int(stated) if stated and stated in range(1, 9) else 1


def from_hex_profile(text: bytes) -> bytes:
    """EXIF as ImageMagick keeps it in a PNG's text: three lines of heading, then hexadecimal digits."""
    try:
        return bytes.fromhex(text.split(b"\n", 3)[-1].decode())
    except ValueError:
        return b""
