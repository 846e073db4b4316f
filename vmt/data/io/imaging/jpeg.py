"""JPEG (ITU-T T.81), which some cameras write without its end marker."""

import io
import random
import re
import sys
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from vmt.data.io.imaging.exif import orientation_of
from vmt.data.io.imaging.pillow import JpegImagePlugin
from vmt.data.io.imaging.stored import Stored, load, read_at, strips

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SOS, _APP0, _APP1, _APP2, _APP14 = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_FRAMES, _PROGRESSIVE = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB}, {0xC2, 0xCA}
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # the markers that a length follows
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_CUT_SHORT = "the file is truncated"


def decode(file: BinaryIO, at_least: int | None) -> Stored:
    data = read_at(file, 0, sys.maxsize)  # of a known size, it is read without a second copy
    header, exif, xmp, profile = [_SOI], b"", b"", []
    for marker, start, end in _segments(data):
        content = data[start + 4 : end]
        if marker == _SOS:
            break
        if marker == _APP1 and content.startswith(b"Exif\0"):
            exif += content[6:]
        elif marker == _APP1 and content.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
            xmp = content
        elif marker == _APP2 and content.startswith(b"ICC_PROFILE\0"):
            profile.append(content)
        # Of the application segments, JFIF's and Adobe's say which colour space the samples are in.
        elif marker < _APP0 or (marker in (_APP0, _APP14) and len(content) >= 12):
            header.append(data[start:end])
    else:
        raise ValueError(_CUT_SHORT)
    ended = data.rfind(_EOI, start) >= 0
    data = b"".join([*header, memoryview(data)[start:]])
    stored = _load(data if ended else _with_end(data), at_least)
    stored.orientation = orientation_of(exif, xmp)
    stored.profile = b"".join(part[14:] for part in sorted(profile))  # each part begins with its number
    return stored


def _load(data: bytes, at_least: int | None = None) -> Stored:
    return load(JpegImagePlugin.JpegImageFile(io.BytesIO(data)), at_least)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each whole segment."""
    end = 0
    while match := _SEGMENT.search(data, end):
        start = match.start()
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        if end <= len(data):
            yield data[start + 1], start, end


def _with_end(data: bytes) -> bytes:
    """With an end marker, if nothing else is missing. Once it has one, libjpeg makes up whatever is."""
    data = data.removesuffix(b"\xff")
    restarts = len(_RESTART.findall(data, _last_scan(data)))
    # The last scan is whole if no bytes that follow it can change a pixel. If it was cut
    # at the end of a restart interval, libjpeg reads on only after the next restart marker.
    restart, draws = bytes([0xFF, 0xD0 + restarts % 8]), random.Random(0)
    noise = bytes(draws.choices(range(0xFF), k=256))
    expected = _checksum(data + _EOI)
    for filler in (bytes(256), b"\xff\0" + noise, noise):
        if _checksum(data + filler + restart + filler + _EOI) != expected:
            raise ValueError(_CUT_SHORT)
    return data + _EOI


def _last_scan(data: bytes) -> int:
    """Where the scan begins that gives each component's 64 coefficients their last bit."""
    missing: set[tuple[int, int]] = set()
    progressive = False
    for marker, start, end in _segments(data):
        content = data[start + 4 : end]
        if marker in _FRAMES:
            progressive = marker in _PROGRESSIVE
            missing = {(component, index) for component in content[6::3] for index in range(64)}
        elif marker == _SOS:
            first, last, approximation = content[-3:] if progressive else (0, 63, 0)
            if approximation & 15 == 0:
                missing -= {(component, index) for component in content[1:-3:2] for index in range(first, last + 1)}
            if not missing and end < len(data):
                return end
    raise ValueError(_CUT_SHORT)


def _checksum(data: bytes) -> list[int]:
    return [zlib.crc32(strip.tobytes()) for strip in strips(_load(data).image)]
