"""Opening a picture file with Pillow, and repairing one whose pixels are sound."""

import io
import os
import random
import re
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import PIL
import pillow_heif
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from vmt.data.io.arrays import from_array

MAX_PIXELS = 300_000_000

# Only raster formats: Pillow would hand an EPS file, whatever its name, to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
_PNG, _SOI, _SOS, _EOI = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # the JPEG markers that a length follows
_USEFUL_CHUNK = re.compile(rb"tRNS|iCCP|eXIf|..Xt(XML:com.adobe.xmp|Raw profile type exif)")
_16_BITS = re.compile(rb"(?s)\s65535\s|\xff\x4f\xff\x51.{38}\x0f")  # in a header of PGM or JPEG 2000
_SWAPS_TWICE = tuple(map(int, PIL.__version__.split(".")[:2])) < (13, 1)  # the bytes that libtiff has put in order
_HEAD = 1 << 17
_NOISE = random.Random(0).randbytes(256).replace(b"\xff", b"")
_MADE_UP = (128, (128,) * 3, (127,) * 4)  # the pixel that libjpeg gives once its data has run out
_QUIET = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
_lock, _readers = threading.Lock(), 0
_callers: dict[tuple[object, str], object] = {}

pillow_heif.register_heif_opener()


@contextmanager
def own_settings() -> Iterator[None]:
    """Around a read. Pillow's settings are global, so the last thread to leave restores any that were lifted."""
    global _readers
    # Pillow warns of large pictures and skipped metadata. `catch_warnings` is not safe on threads.
    filters: Any = warnings.filters
    with _lock:
        _readers += 1
        filters.insert(0, _QUIET)
    try:
        if ImageFile.LOAD_TRUNCATED_IMAGES:  # it would turn half a download into a half-grey picture
            _lift(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
        yield
    finally:
        with _lock, suppress(ValueError):  # the caller may have reset the filters
            _readers -= 1
            while _callers and not _readers:
                (module, name), value = _callers.popitem()
                setattr(module, name, value)
            filters.remove(_QUIET)


def _lift(module: object, name: str, value: object) -> None:
    with _lock:
        _callers.setdefault((module, name), getattr(module, name))
        setattr(module, name, value)


def load(image: Image.Image, at_least: int | None = None, own: bool = False) -> tuple[int, int]:
    """Decodes under vmt's limit in place of Pillow's, and returns the size before any draft."""
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is above the limit of {MAX_PIXELS // 10**6} megapixels")
    needed = width * height * (2 if image.format == "AVIF" else 1)  # that decoder stops at half of the limit
    if needed > (Image.MAX_IMAGE_PIXELS or needed):
        _lift(Image, "MAX_IMAGE_PIXELS", 2 * MAX_PIXELS)
    drafted = at_least and image.draft(None, (at_least, at_least))
    if own and image.format == "PNG":  # the caller's picture must not be left with noise in it
        _load_png(image)
    else:
        image.load()
    return (width, height) if drafted else image.size


def _load_png(image: Image.Image) -> None:
    """Pillow accepts data that ends early. So the last row starts as noise, which whole data overwrites."""
    box = (0, image.height - 1, min(image.width, 32), image.height)
    (noise, first), canvas = _noise(image.mode, box[2]), Image.new(image.mode, image.size, None)
    canvas.paste(noise, box)
    image.im = canvas.im
    pixels: Any = image.load()
    if pixels[box[:2]] == first and len(noise.tobytes()) >= 8 and image.crop(box).tobytes() == noise.tobytes():
        raise ValueError("the file is truncated")


@cache
def _noise(mode: str, width: int) -> tuple[Image.Image, object]:
    """A row of it, and its first pixel."""
    row = Image.frombytes(mode, (width, 1), _NOISE)
    return row, row.getpixel((0, 0))


def decode(file: BinaryIO, at_least: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """The pixels and their whole size. `info` gains the "cicp" and "bits" that Pillow does not report."""
    if not (head := file.read(_HEAD)):
        raise ValueError("the file is empty")
    try:
        size = load(image := _open(file), at_least, own=True)
    except Exception as error:  # Pillow gives up on a whole file for one faulty piece of metadata
        if isinstance(error, MemoryError) or not head.startswith((_SOI, _PNG)):
            raise
        file.seek(0)
        repair = _repaired_jpeg if head.startswith(_SOI) else _repaired_png
        size = load(image := _open(repair(file.read())), at_least, own=True)
    if head.startswith(_SOI):
        _check_jpeg(image, file)
    if isinstance(image.info.get("transparency"), str):  # Pillow keeps a PNG's text in `info` too, by its keyword
        del image.info["transparency"]
    if tags := getattr(image, "tag_v2", None):
        # Camera raw files are TIFFs too, and what Pillow can read of them is a small preview.
        preview = tags.get(Tag.NewSubfileType) == 1 and (Tag.SubIFDs in tags or getattr(image, "is_animated", False))
        if preview or Tag.DNGVersion in tags or head[8:11] == b"CR\2":
            raise ValueError("a camera raw file, or a TIFF that starts with a preview; export it as JPEG or PNG")
        if _SWAPS_TWICE and head[:2] == b"MM" and image.mode in ("I", "F") and tags.get(Tag.Compression, 1) != 1:
            raise ValueError("a compressed big-endian TIFF of signed or float values needs Pillow 13.1 or newer")
    _note_colours(image, head)
    deep_tiff = tags and tags.get(Tag.BitsPerSample, (8,))[0] == 16 and tags.get(Tag.PlanarConfiguration, 1) == 1
    deep_png = head.startswith(_PNG) and head[24:26] in (b"\x10\2", b"\x10\6")
    if (deep_tiff or deep_png) and image.mode in ("RGB", "RGBA") and "bits" not in image.info:
        _rescale(image, file)
    return image, size


def _rescale(image: Any, file: BinaryIO) -> None:
    """Of 16-bit colour, Pillow keeps the high bytes. Where 14 bits or fewer are in use, the low ones are needed too."""
    if max(high for _, high in image.getextrema()[:3]) < 64:
        with suppress(OSError, SyntaxError, ValueError):  # a file that had to be repaired does not open again
            low: Any = _open(file)
            for at, tile in enumerate(low.tile):
                layout, *rest = [tile.args] if isinstance(tile.args, str) else tile.args
                low.tile[at] = tile._replace(args=(layout[:-1] + ("L" if layout[-1] == "B" else "B"), *rest))
            image.paste(from_array(np.asarray(image, np.uint16) << 8 | np.asarray(low)))


def note_colours(image: Any) -> None:
    """For a picture that the caller opened, while its file is still at hand."""
    if image.format in ("PNG", "AVIF", "PPM", "JPEG2000"):
        with suppress(OSError, ValueError, AttributeError):  # it may have been closed, or pickled
            if os.path.isfile(image.filename):
                with open(image.filename, "rb") as file:
                    _note_colours(image, file.read(_HEAD))
            elif image.fp:
                image.fp.seek(0)  # decoding seeks for itself
                _note_colours(image, image.fp.read(_HEAD))


def _note_colours(image: Image.Image, head: bytes) -> None:
    if image.format == "PNG" and (found := re.search(rb"(?s)\0\0\0\x04cICP(.)(.)\0(.)", head)):
        image.info.update(cicp=tuple(map(ord, found.groups())), bits=16)
    elif image.format in ("AVIF", "HEIF"):
        image.info.update(cicp=_nclx(head), bits=16)
    elif image.format in ("PPM", "JPEG2000") and not _16_BITS.search(head):  # Pillow has scaled fewer to 16
        image.info["bits"] = 16


def _open(source: BinaryIO | bytes) -> Image.Image:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with suppress(Image.DecompressionBombError):
        return Image.open(file, formats=_FORMATS)
    _lift(Image, "MAX_IMAGE_PIXELS", 2 * MAX_PIXELS)
    return Image.open(file, formats=_FORMATS)


def _nclx(head: bytes) -> tuple[int, int, int] | None:
    """The main picture's colour comes first; later boxes are a gain map's or a thumbnail's."""
    at = head.find(b"colr")
    if head[at + 4 : at + 8] != b"nclx":  # a profile, which code points may follow
        at += int.from_bytes(head[at - 4 : at])
    return (head[at + 9], head[at + 11], 1) if head[at : at + 8] == b"colrnclx" else None


def _with_sound(start: bytes, metadata: list[bytes], rest: bytes) -> bytes:
    """A file with each piece of metadata that Pillow accepts on its own."""
    sound = []
    for piece in metadata:
        with suppress(Exception), _open(start + piece + rest):
            sound.append(piece)
    return b"".join([start, *sound, rest])


def _repaired_png(data: bytes) -> bytes:
    chunks, end = [], len(_PNG)
    while data[end + 4 : end + 8] not in (b"IEND", b""):
        start, end = end, end + 12 + int.from_bytes(data[end : end + 4])
        chunks.append(data[start:end])
    header = b"".join(each for each in chunks if each[4:8] in (b"IHDR", b"PLTE"))
    pixels = b"".join(each for each in chunks if each[4:8] == b"IDAT")
    return _with_sound(_PNG + header, [each for each in chunks if _USEFUL_CHUNK.match(each, 4)], pixels)


def jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each segment before the first scan."""
    end = 0
    while (match := _SEGMENT.search(data, end)) and match[0] != _SOS:
        end = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        yield match.start(), end


def _jpeg_parts(data: bytes) -> tuple[list[bytes], bytes, bytes]:
    """Those segments, the ones among them that decoding needs, and the rest."""
    spans = list(jpeg_segments(data))
    segments, rest = [data[start:end] for start, end in spans], data[spans[-1][1] if spans else 0 :]
    return segments, b"".join(each for each in segments if each[1] < 0xE0), rest.removesuffix(b"\xff")


def _check_jpeg(image: Image.Image, file: BinaryIO) -> None:
    """An end marker or a tail of zeros hides that data ran out. Without them, Pillow notices it in a lone scan."""
    file.seek(-16, os.SEEK_END)
    grey = image.getpixel((-1, -1)) in _MADE_UP
    if any(file.read()) and not grey:
        return
    file.seek(0)
    segments, tables, scans = _jpeg_parts(file.read())
    scans, ended, _ = scans.partition(_EOI)
    if ended and not grey:  # the zeros are only padding
        return
    scans = scans if ended else scans.rstrip(b"\0")
    if scans.count(_SOS) == 1 and any(each[1] in (0xC0, 0xC1, 0xC2) for each in segments):  # not arithmetic coding
        load(_open(_SOI + tables + scans + bytes(16)), at_least=1)  # libjpeg reads a few bytes ahead


def _repaired_jpeg(data: bytes) -> bytes:
    segments, tables, scans = _jpeg_parts(data)
    # Some cameras omit the end marker. But once it has one, libjpeg makes up whatever else is missing.
    if _EOI not in scans and not _is_whole(_SOI + tables, scans):
        raise ValueError("the file is truncated")
    return _with_sound(_SOI, [each for each in segments if each[1] >= 0xE0], tables + scans + _EOI)


def _is_whole(header: bytes, scans: bytes) -> bool:
    """Whether the scans give all 64 coefficients their last bit, and nothing after the last scan changes a pixel."""
    finished, coded = 0, b""
    for scan in scans.split(_SOS)[1:]:
        size = max(int.from_bytes(scan[:2]), 3)
        if coded := scan[size:]:
            first, last, approximation = scan[size - 3 : size]
            finished += 0 if approximation & 15 else scan[2] * (last - first + 1)
    if not coded or finished < 64 * len(_open(header + scans).getbands()):
        return False
    # At the end of a restart interval, libjpeg reads on only after the next restart marker.
    restart = bytes([0xFF, 0xD0 + len(re.findall(rb"\xff[\xd0-\xd7]", coded)) % 8])
    checksums = set()
    for filler in (b"", bytes(256), _NOISE, b"\xff\0" + _NOISE):
        load(image := _open(header + scans + filler + restart + filler + _EOI))
        checksums.add(zlib.crc32(image.tobytes()))
    return len(checksums) == 1
