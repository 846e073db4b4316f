"""A quick route to a part of an ordinary JPEG, for training on more pictures than can be kept decoded."""

import io
from collections.abc import Callable

import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from vmt.base.errors import Unreachable
from vmt.data.io import opening
from vmt.data.io.images import as_file, orientation_of

Cut = Callable[[int, int], tuple[slice, slice]]
"""From a picture's height and width, the rows and columns that are wanted."""

_BASELINE, _RESTARTS, _EXIF_OR_XMP, _PROFILE = 0xC0, 0xDD, 0xE1, 0xE2
_MOST_PIXELS = 1 << 24
_ROWS_LEFT_OVER = "extraneous bytes before marker 0xd9"  # libjpeg's only complaint, if all before was sound


def whole(height: int, width: int) -> tuple[slice, slice]:
    return slice(0, height), slice(0, width)


def plain_jpeg(path: str, wanted: Callable[[int, int], bool], cut: Cut) -> np.ndarray | None:
    """That part of `read_image(path)`, as (rows, columns, 3) in bytes. The rows below it are not decoded, nor checked.

    It is None unless the file is a sound colour JPEG with no profile or EXIF turn, and its size is `wanted`.
    """
    if not path.lower().endswith((".jpg", ".jpeg")):
        return None
    try:
        with as_file(path) as file:
            return _part(file.read(), wanted, cut)
    except Unreachable:
        raise
    except Exception:  # `read_image` repairs the file, or says what is wrong with it
        return None


def _part(data: bytes, wanted: Callable[[int, int], bool], cut: Cut) -> np.ndarray | None:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    starts = {data[start + 1]: start for start, _ in opening.jpeg_segments(data)}
    if colours != "YCbCr" or _PROFILE in starts or height * width > _MOST_PIXELS or not wanted(height, width):
        return None
    if _EXIF_OR_XMP in starts:
        with opening.own_settings():
            if orientation_of(JpegImageFile(io.BytesIO(data))) != 1:
                return None
    rows, columns = cut(height, width)
    needed = rows.stop + 2  # colours are interpolated from the row below
    if shortened := needed < height and _BASELINE in starts and _RESTARTS not in starts:
        height, at = needed, starts[_BASELINE] + 5  # libjpeg stops at the height that the header states
        data = b"".join((data[:at], height.to_bytes(2), memoryview(data)[at + 2 :]))
    pixels = np.empty((height, width, 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, buffer=pixels, strict=True)
    except ValueError as error:
        if not (shortened and _ROWS_LEFT_OVER in str(error)):
            return None
    return pixels[rows, columns]
