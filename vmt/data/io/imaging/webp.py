"""WebP, of which libwebp sees only the chunks that hold pixels."""

from typing import BinaryIO

from vmt.data.io.imaging.exif import orientation_of
from vmt.data.io.imaging.pillow import Image
from vmt.data.io.imaging.stored import Stored, load, read_at, spliced


def decode(file: BinaryIO, at_least: int | None) -> Stored:
    pixels: list[bytes | range] = []
    found: dict[bytes, bytes] = {}
    start, end = 12, 8 + int.from_bytes(read_at(file, 4, 4), "little")
    while start < end and len(header := read_at(file, start, 8)) == 8:
        kind, size = header[:4], int.from_bytes(header[4:], "little")
        chunk = range(start, start + 8 + size + size % 2)
        if kind in (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF"):
            pixels.append(chunk)
        elif kind in (b"ICCP", b"EXIF", b"XMP "):
            found.setdefault(kind, read_at(file, start + 8, size))
        start = chunk.stop
    header = b"RIFF" + (4 + sum(map(len, pixels))).to_bytes(4, "little") + b"WEBP"
    stored = load(Image.open(spliced(file, [header, *pixels]), formats=["WEBP"]))
    stored.orientation = orientation_of(found.get(b"EXIF", b""), found.get(b"XMP ", b""))
    stored.profile = found.get(b"ICCP")
    return stored
