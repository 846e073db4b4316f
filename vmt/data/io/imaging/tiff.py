"""TIFF, of which Pillow sees only the tags that describe pixels."""

import io
import math
from functools import partial
from typing import BinaryIO

import numpy as np

from vmt.data.io.imaging.exif import Directory, orientation_of
from vmt.data.io.imaging.pillow import Image, TiffImagePlugin, check_size
from vmt.data.io.imaging.stored import Depth, Stored, read_at, spliced

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _SAMPLES, _MAX_SAMPLE = 254, 256, 257, 258, 262, 277, 281
_PLANAR, _PREDICTOR, _TILE_WIDTH, _SUB_IFDS, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 317, 322, 330, 338, 339
_SMIN_SAMPLE, _SMAX_SAMPLE, _XMP, _ICC, _GDAL_NO_DATA, _DNG_VERSION = 340, 341, 700, 34675, 42113, 50706
_PIXEL_TAGS = {
    *(_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _SAMPLES, _PLANAR, _PREDICTOR, _EXTRA_SAMPLES, _SAMPLE_FORMAT),
    *(259, 266, 292, 293, 347, *range(512, 522)),  # compression
    *(273, 278, 279, _TILE_WIDTH, 323, 324, 325),  # strips and tiles
    *(320, 332, 529, 530, 531, 532),  # palette, inks and YCbCr
}
_SENSOR_DATA = (32803, 34892)  # the photometric interpretations CFA and LinearRaw
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3

# Grey that Pillow can unpack, but does not list: doubles, and in older releases big-endian unsigned integers.
for _order, _kind, _bits, _modes in (
    (b"II", _FLOAT, 64, ("F", "F;64F")),
    (b"MM", _FLOAT, 64, ("F", "F;64BF")),
    (b"MM", _UNSIGNED, 32, ("I", "I;32B")),
):
    TiffImagePlugin.OPEN_INFO.setdefault((_order, 1, (_kind,), 1, (_bits,), ()), _modes)


def decode(file: BinaryIO, at_least: int | None) -> Stored:
    tags = _main_directory(file)
    size = int(tags.number(_WIDTH) or 0), int(tags.number(_HEIGHT) or 0)
    check_size(*size)
    depth = _depth(tags, size[0]) if tags.number(_PHOTOMETRIC) in (0, 1, None) else Depth()
    header = read_at(file, 0, tags.pointer.size) + tags.pointer.pack(tags.offset)
    directory = tags.packed(_PIXEL_TAGS)
    before, after = range(len(header), tags.offset), range(tags.offset + len(directory), file.seek(0, io.SEEK_END))
    image = Image.open(spliced(file, [header, before, directory, after]), formats=["TIFF"])
    tile = image.tile[0]
    if tile.codec_name == "libtiff" and image.mode in ("I", "F") and isinstance(tile.args, tuple):
        # libtiff returns the machine's byte order, and Pillow 11 would swap it again.
        image.tile = [tile._replace(args=(tile.args[0].replace("B", "N"), *tile.args[1:]))]
    image.load()
    return Stored(image, size, orientation_of(tags, tags.content(_XMP)), tags.content(_ICC), depth=depth)


def _main_directory(file: BinaryIO) -> Directory:
    """Camera raw files are TIFFs too, and what Pillow can read of them is a small preview."""
    tags = Directory(file)
    if not tags.whole:
        raise ValueError("the file is truncated")
    preview = tags.number(_SUBFILE_TYPE) == 1
    if (
        _DNG_VERSION in tags.entries
        or (preview and _SUB_IFDS in tags.entries)  # as TIFF/EP lays it out: NEF, ARW and others
        or read_at(file, 8, 3) == b"CR\2"
        or tags.number(_PHOTOMETRIC) in _SENSOR_DATA
    ):
        raise ValueError("a camera raw file; develop it to JPEG or TIFF first")
    if preview and tags.next and (following := Directory(file, tags.next)).number(_SUBFILE_TYPE) != 1:
        return following
    return tags


def _depth(tags: Directory, width: int) -> Depth:
    """Also rewrites the tags of grey that Pillow has no mode for, so that it hands over the stored bytes."""
    bits, samples, kind = (int(tags.number(tag) or 1) for tag in (_BITS, _SAMPLES, _SAMPLE_FORMAT))
    if bits <= 8 and kind != _SIGNED:
        return Depth()
    depth = Depth(white_is_zero=tags.number(_PHOTOMETRIC) == 0, no_data=tags.number(_GDAL_NO_DATA))
    tags.replace(_PHOTOMETRIC, 1)

    low = tags.number(_SMIN_SAMPLE) or 0
    high = tags.number(_SMAX_SAMPLE) or tags.number(_MAX_SAMPLE) or 0
    # The type's own maximum is these tags' default, and says nothing about the data.
    if low < high < 2 ** min(bits, 32) - 1 and math.isfinite(low):
        depth.limits = (low, high)
    elif 8 < bits < 16:
        depth.limits = (0, 2**bits - 1)

    plain = _TILE_WIDTH not in tags.entries and tags.number(_PREDICTOR) in (1, None)
    if (bits, kind, samples) in ((8, _SIGNED, 1), (32, _UNSIGNED, 1)):  # Pillow holds these with the other sign
        depth.unpack = lambda strip: strip.view(np.int8 if bits == 8 else np.uint32)
    elif plain and kind == _UNSIGNED and samples == 1 and 8 < bits < 16:
        depth.unpack = partial(_unpack_bits, width=width, bits=bits)
        tags.replace(_WIDTH, math.ceil(width * bits / 8))
        tags.replace(_BITS, 8)
    elif plain and (bits, kind, samples) == (16, _UNSIGNED, 2) and tags.number(_PLANAR) != 2:
        alpha = tags.number(_EXTRA_SAMPLES) in (1, 2)
        depth.unpack = lambda strip: strip.reshape(-1, width, 2) if alpha else strip[:, ::2]
        tags.replace(_WIDTH, 2 * width)
        for tag, value in ((_BITS, 16), (_SAMPLES, 1), (_SAMPLE_FORMAT, _UNSIGNED)):
            tags.replace(tag, value)
        tags.entries.pop(_EXTRA_SAMPLES, None)
    return depth


def _unpack_bits(rows: np.ndarray, width: int, bits: int) -> np.ndarray:
    """Samples are packed with the high bit first, whatever the byte order; one spans three bytes at most."""
    index, skipped = np.divmod(np.arange(width) * bits, 8)
    rows = np.pad(rows, ((0, 0), (0, 2))).astype(np.int32)
    words = rows[:, index] << 16 | rows[:, index + 1] << 8 | rows[:, index + 2]
    return (words >> (24 - bits - skipped) & (2**bits - 1)).astype(np.uint16)
