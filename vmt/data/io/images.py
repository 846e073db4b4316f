"""The one image reader: any file, or any picture in memory, to the RGB picture that a viewer shows."""

import io
import math
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from vmt.base.errors import UnreadableFile, WrongType
from vmt.base.files import PathLike
from vmt.data.io.imaging import colour, grey, pillow
from vmt.data.io.imaging.arrays import Tensor, channel_axis, from_array, is_array
from vmt.data.io.imaging.decoding import from_file, from_image
from vmt.data.io.imaging.pillow import MAX_PIXELS as MAX_PIXELS
from vmt.data.io.imaging.stored import Stored, strips
from vmt.data.io.members import read_member
from vmt.data.io.walk import expand

Picture = PathLike | Image.Image | bytes | bytearray | memoryview | BinaryIO | np.ndarray | Tensor
Pictures = Picture | Iterable[Picture]
"""Several pictures or a single one; or a single folder, for the pictures in it; or a batch in one array."""

_HUGE = 100_000_000  # pixels
_TURN = Image.Transpose
_UPRIGHT = {  # by EXIF orientation; from 5 on, width and height swap
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}


def read_image(source: Picture, at_least: int | None = None) -> Image.Image:
    """The upright sRGB picture, which shares no pixels with `source`.

    A bad file raises `UnreadableFile`, and a value that is no picture raises `WrongType`.

    With `at_least`, a file may be read at a smaller size, which saves time and memory: a JPEG at a half,
    quarter or eighth, a HEIC as its thumbnail, and others above 100 megapixels. Both sides stay at least
    that long, and `info` then has the `whole_size`.
    """
    if not _is_picture(source):
        raise _not_a_picture(source)
    try:
        if is_array(source):
            image = from_array(source)
            return _as_shown(Stored(image, image.size))
        if isinstance(source, Image.Image):
            return _as_shown(from_image(source), shared=True)
        if not isinstance(source, str | os.PathLike):
            return _decode(io.BytesIO(_content(source)), at_least)
        if (packed := read_member(os.fsdecode(source))) is not None:
            return _decode(io.BytesIO(packed), at_least)
        if not stat.S_ISREG(os.stat(source).st_mode):  # opening a pipe would wait for ever
            raise ValueError("a folder or device, not a picture")
        with open(source, "rb") as file:
            return _decode(file, at_least)
    except (MemoryError, WrongType):  # no fault of a file's
        raise
    except Exception as error:  # decoders raise many types on damaged files
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or "the file is damaged"
        raise UnreadableFile(name_of(source), cause) from None


def each_picture(pictures: Pictures) -> Iterable[Picture]:
    """The pictures that an argument stands for. None is read, and an iterable is not consumed."""
    given: Any = pictures
    if isinstance(given, str | os.PathLike):
        return expand([given]) if os.path.isdir(given) else [os.fspath(given)]
    if isinstance(given, np.ndarray) and given.dtype.kind in "OUS" and given.ndim == 1:
        return given
    if is_array(given):
        if len(given.shape) == 4:
            return pictures  # type: ignore[return-value]
        channel_axis(given)
    if _is_picture(given):
        return [given]
    # Iterating over a dict or a table would give its keys or columns, to be taken for paths.
    if isinstance(given, Mapping | io.TextIOBase) or hasattr(type(given), "columns"):
        raise _not_a_picture(given)
    if isinstance(given, Iterable) or (hasattr(given, "__getitem__") and hasattr(given, "__len__")):
        return given
    raise _not_a_picture(given)


def scaled_to(image: Image.Image, side: int) -> Image.Image:
    """For showing: the longer side becomes `side`."""
    width, height = (max(1, round(each * side / max(image.size))) for each in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)


def thumbnail(path: str, side: int = 224) -> Image.Image:
    """For a sheet of pictures, where one that can no longer be read is a grey square."""
    try:
        return scaled_to(read_image(path, at_least=side), side)
    except UnreadableFile:
        return Image.new("RGB", (side, side), "lightgrey")


def name_of(source: object) -> str:
    """Its path if it has one, and otherwise its kind in angle brackets."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return f"<{memoryview(source).nbytes:,} bytes>"
    if is_array(source):
        return f"<{'array' if isinstance(source, np.ndarray) else 'tensor'} {'x'.join(map(str, source.shape))}>"
    is_file = hasattr(source, "read")
    name = getattr(source, "name" if is_file else "filename", None)
    if name and isinstance(name, str | bytes | os.PathLike):
        return os.fsdecode(name)
    return "<file>" if is_file else "<picture>"


def _is_picture(value: object) -> bool:
    if isinstance(value, str | os.PathLike | Image.Image | bytes | bytearray | memoryview) or is_array(value):
        return True
    return callable(getattr(value, "read", None)) and not isinstance(value, io.TextIOBase)


def _not_a_picture(value: object) -> WrongType:
    if isinstance(value, io.TextIOBase):
        return WrongType(f'{name_of(value)} is open as text; open it with mode "rb"')
    return WrongType(
        f"{type(value).__name__} is not a picture: give a path, a PIL image, a file's bytes, "
        "a binary file, a NumPy array or a torch tensor"
    )


def _content(source: Any) -> bytes:
    if not hasattr(source, "read"):
        return bytes(source)
    with suppress(AttributeError, OSError):  # as Pillow does: a buffer that was just written stands at its end
        source.seek(0)
    if not isinstance(content := source.read(), bytes | bytearray):
        raise WrongType(f"{name_of(source)} gives {type(content).__name__}, not bytes")
    return bytes(content)


def _decode(file: BinaryIO, at_least: int | None) -> Image.Image:
    return _as_shown(from_file(file, at_least), at_least)


def _as_shown(stored: Stored, at_least: int | None = None, shared: bool = False) -> Image.Image:
    """`shared` says that the stored pixels are the caller's."""
    huge = math.prod(stored.image.size) > _HUGE
    factor = min(max(min(*stored.image.size, *stored.size) // at_least, 1), 8) if huge and at_least else 1
    turned = stored.orientation != 1
    if _needs_conversion(stored) or factor > 1 or (huge and turned):
        image = _by_strips(stored, factor, huge)
    else:
        image = _upright(stored.image, stored.orientation)
        if image.mode != "RGB" or (shared and not turned):
            image = image.convert("RGB")  # a copy in either case
    shown = pillow.to_callers(image)
    if shown.size != (whole := stored.size[::-1] if stored.orientation >= 5 else stored.size):
        shown.info["whole_size"] = whole
    return shown


def _upright(image: pillow.Image.Image, orientation: int) -> pillow.Image.Image:
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


def _needs_conversion(stored: Stored) -> bool:
    image = stored.image
    return (
        image.mode not in ("RGB", "L")
        or image.has_transparency_data
        or grey.is_deep(image, stored.depth)
        or colour.needs_conversion(stored.profile, stored.cicp, image.mode)
    )


def _by_strips(stored: Stored, factor: int, huge: bool) -> pillow.Image.Image:
    """Converted, reduced by `factor` and turned, with no whole copy for each step."""
    height = math.ceil(stored.image.height / factor)
    parts = strips(stored.image, factor)
    if grey.is_deep(stored.image, stored.depth):
        parts = map(grey.to_8_bits(stored.image, stored.depth), parts)
    parts = (colour.to_srgb(part, stored.profile, stored.cicp) for part in parts)
    if factor > 1:
        parts = (part.reduce(factor) for part in parts)
    if huge:  # as arrays, pixels take three bytes and not four; the source is freed before the result is made
        parts = map(pillow.Image.fromarray, [np.asarray(part) for part in parts])
        del stored.image

    whole, top, sideways = None, 0, stored.orientation >= 5
    for part in parts:
        whole = whole or pillow.Image.new("RGB", (height, part.width) if sideways else (part.width, height), None)
        at = height - top - part.height if stored.orientation in (3, 4, 6, 7) else top  # their first row comes last
        whole.paste(_upright(part, stored.orientation), (at, 0) if sideways else (0, at))
        top += part.height
    assert whole
    return whole
