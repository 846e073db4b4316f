"""HEIC and AVIF, which share HEIF's container (ISO/IEC 23008-12)."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pillow_heif

from vmt.data.io.imaging.colour import is_hdr
from vmt.data.io.imaging.exif import orientation_of
from vmt.data.io.imaging.pillow import Image, from_callers
from vmt.data.io.imaging.stored import Cicp, Stored, load

_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"}
BRANDS = _AVIF_BRANDS | _HEIC_BRANDS


class _Heic(pillow_heif.HeifImageFile):
    """Under the caller's `LOAD_TRUNCATED_IMAGES`, pillow-heif hides a failure and leaves the picture black."""

    decoded = False

    def frombytes(self, *args: Any, **kwargs: Any) -> None:
        super().frombytes(*args, **kwargs)
        self.decoded = True


def decode(file: BinaryIO, at_least: int | None) -> Stored:
    data = bytearray(file.read())
    whole = memoryview(data)
    brands = {bytes(whole[at : at + 4]) for at in range(8, min(int.from_bytes(whole[:4]), 256), 4)}
    meta, cicp = _box(whole, b"meta")[4:], None
    with suppress(IndexError, struct.error):  # the decoder will say if it matters
        _hide_metadata(meta)
        cicp = _nclx(meta)
    if brands & _AVIF_BRANDS:
        stored = load(image := Image.open(io.BytesIO(data), formats=["AVIF"]))
        stored.orientation = orientation_of(image.info.get("exif", b""))  # Pillow makes it from `irot` and `imir`
    else:
        stored = load(image := _Heic(io.BytesIO(data)), at_least)
        if not image.decoded:
            raise ValueError("the file is truncated or damaged")
        stored.image, stored.depth.limits = from_callers(image), (0, 0xFFFF)
    stored.profile, stored.cicp = colour_of(image.info, cicp)
    return stored


def colour_of(info: dict[Any, Any], cicp: Cicp | None = None) -> tuple[bytes | None, Cicp | None]:
    """A profile or code points, whichever counts. A profile cannot describe HDR."""
    if not cicp and (nclx := info.get("nclx_profile")):
        cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    profile = info.get("icc_profile")
    return (profile, None) if profile and isinstance(profile, bytes) and not (cicp and is_hdr(cicp)) else (None, cicp)


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, start = int.from_bytes(data[:4]) or len(data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        yield bytes(data[4:8]), data[start:size]
        data = data[max(size, start) :]


def _box(data: memoryview, kind: bytes) -> memoryview:
    return next((content for each, content in _boxes(data) if each == kind), data[:0])


def _hide_metadata(meta: memoryview) -> None:
    """Gives EXIF and XMP items a type that decoders skip. HEIF states orientation by properties, not in them."""
    items = _box(meta, b"iinf")
    for _, entry in _boxes(items[8 if items[0] else 6 :]):
        kind = entry[8:12] if entry[0] == 2 else entry[10:14]
        if bytes(kind) in (b"Exif", b"mime"):
            kind[:] = b"skip"


def _nclx(meta: memoryview) -> Cicp | None:
    """The primary item's. An alpha plane, a thumbnail or a gain map may have another."""
    primary, properties = int.from_bytes(_box(meta, b"pitm")[4:]), _box(meta, b"iprp")
    listed, links = list(_boxes(_box(properties, b"ipco"))), _box(properties, b"ipma")
    item = struct.Struct(">IB" if links[0] else ">HB")
    code, mask = ("H", 0x7FFF) if links[3] & 1 else ("B", 0x7F)
    at = 8
    while at < len(links):
        number, count = item.unpack_from(links, at)
        indices = struct.unpack_from(layout := f">{count}{code}", links, at + item.size)
        at += item.size + struct.calcsize(layout)
        for kind, content in (listed[(index & mask) - 1] for index in indices if index & mask):
            if number == primary and kind == b"colr" and content[:4] == b"nclx":
                return Cicp(*struct.unpack_from(">HH", content, 4))  # the decoder applies the matrix and range
    return None
