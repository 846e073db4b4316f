"""PNG, of which Pillow sees only the chunks that hold pixels."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from vmt.data.io.imaging.colour import is_known
from vmt.data.io.imaging.exif import from_hex_profile, orientation_of
from vmt.data.io.imaging.pillow import Image
from vmt.data.io.imaging.stored import Cicp, Stored, load, read_at, spliced

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MOST_METADATA = 64 << 20
_XMP, _HEX_EXIF = b"XML:com.adobe.xmp", b"Raw profile type exif"
_KEY_SIZES = {0: 2, 2: 6}  # of a tRNS chunk, by colour type


def decode(file: BinaryIO, at_least: int | None) -> Stored:
    pixels: list[bytes | range] = []
    found: dict[bytes, bytes] = {}
    for kind, start, size in _chunks(file):
        if kind in (b"IHDR", b"PLTE"):
            found.setdefault(kind, content := read_at(file, start, size))
            if _chunk(kind, content)[-4:] != read_at(file, start + size, 4):
                raise ValueError(f"its {kind.decode()} chunk is damaged")
        elif kind == b"IDAT":
            pixels.append(range(start - 8, start + size + 4))
        elif kind in (b"tRNS", b"iCCP", b"cICP", b"sBIT", b"eXIf"):
            found.setdefault(kind, read_at(file, start, min(size, _MOST_METADATA)))
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword = read_at(file, start, min(size, 80)).partition(b"\0")[0]
            if keyword in (_XMP, _HEX_EXIF, b"exif"):
                found.setdefault(keyword, _text(kind, read_at(file, start, min(size, _MOST_METADATA))))
    if not pixels or len(header := found.get(b"IHDR", b"")) < 13:
        raise ValueError("the file is truncated or damaged")

    bits, colour_type = header[8:10]
    if deep_alpha := (bits, colour_type) == (16, 4):
        # Pillow would keep only the high bytes. As 8-bit RGBA, a pixel is the same four bytes.
        found[b"IHDR"] = header[:8] + bytes([8, 6]) + header[10:]
    if len(found.get(b"tRNS", b"")) < _KEY_SIZES.get(colour_type, 1):
        found.pop(b"tRNS", None)
    head = SIGNATURE + b"".join(_chunk(kind, found[kind]) for kind in (b"IHDR", b"PLTE", b"tRNS") if kind in found)
    stored = load(Image.open(spliced(file, [head, *pixels, _chunk(b"IEND", b"")]), formats=["PNG"]))

    exif = found.get(b"eXIf") or found.get(b"exif") or from_hex_profile(found.get(_HEX_EXIF, b""))
    stored.orientation = orientation_of(exif, found.get(_XMP, b""))
    if len(code := found.get(b"cICP", b"")) == 4 and is_known(cicp := Cicp(code[0], code[1], bool(code[3]))):
        stored.cicp = cicp  # PNG ranks it above a profile
    else:
        stored.profile = _inflate(found.get(b"iCCP", b"").partition(b"\0")[2][1:])
    if bits == 16 and stored.cicp:
        stored.depth.limits = (0, 0xFFFF)
    stored.depth.significant_bits = next(iter(found.get(b"sBIT", b"")), None)
    if deep_alpha:
        stored.depth.unpack = lambda strip: strip.view(">u2")
    return stored


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The type of each chunk, with the start and size of its content."""
    start, end = len(SIGNATURE) + 8, file.seek(0, io.SEEK_END)
    while start <= end:
        file.seek(start - 8)
        size, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IEND":
            return
        yield kind, start, size
        start += size + 12


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def _text(kind: bytes, content: bytes) -> bytes:
    text = content.partition(b"\0")[2]
    if kind == b"iTXt":  # a flag and a method of compression, a language and a translated keyword come first
        compressed, text = text.startswith(b"\1"), text[2:].split(b"\0", 2)[-1]
        return _inflate(text) if compressed else text
    return _inflate(text[1:]) if kind == b"zTXt" else text


def _inflate(data: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, _MOST_METADATA)
    except zlib.error:
        return b""
