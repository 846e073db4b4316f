"""The one image reader: any file, or any picture in memory, to the RGB picture that a viewer shows."""

import io
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from vmt.base.errors import Unreachable, UnreadableFile, WrongType
from vmt.base.files import PathLike
from vmt.data.io import colour, grey, opening
from vmt.data.io.arrays import Tensor, channel_axis, from_array, is_array
from vmt.data.io.members import read_member
from vmt.data.io.opening import MAX_PIXELS as MAX_PIXELS
from vmt.data.io.remote import is_url
from vmt.data.io.walk import expand

Picture = PathLike | Image.Image | bytes | bytearray | memoryview | BinaryIO | np.ndarray | Tensor
Pictures = Picture | Iterable[Picture]
"""Several pictures or a single one; or a single folder, for the pictures in it; or a batch in one array."""

_HUGE, _STRIP = 100_000_000, 1 << 20  # pixels
_TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
_UPRIGHT = {orientation: Image.Transpose[name] for orientation, name in enumerate(_TURNS, 2)}  # from 5 on, sides swap
_CAUSES: dict[type, str] = {
    UnidentifiedImageError: "not a picture in a known format, or a damaged or unsupported one",
    Image.DecompressionBombError: f"far above the limit of {MAX_PIXELS // 10**6} megapixels",
}


def read_image(source: Picture, at_least: int | None = None) -> Image.Image:
    """The upright sRGB picture, sharing no pixels with `source`; or `UnreadableFile`, or `WrongType` for no picture.

    With `at_least`, a file may be read at a smaller size: a JPEG at a half, quarter or eighth, a HEIC as its thumbnail,
    and others above 100 megapixels. Both sides stay at least that long, and `info` then has the `whole_size`.
    """
    if not _is_picture(source):
        raise _not_a_picture(source)
    try:
        with opening.own_settings():
            if is_array(source) or isinstance(source, Image.Image):
                image = source if isinstance(source, Image.Image) else from_array(source)
                opening.note_colours(image)
                return _as_shown(image, opening.load(image), None, shared=True)
            with as_file(source) as file:
                return _decode(file, at_least)
    except (MemoryError, WrongType, Unreachable):  # no fault of a file's
        raise
    except Exception as error:  # decoders raise many types on damaged files
        cause = _CAUSES.get(type(error)) or getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UnreadableFile(name_of(source), cause or "the file is damaged") from None


def each_picture(pictures: Pictures) -> Iterable[Picture]:
    """The pictures that an argument stands for. No path is read, and an iterable is not consumed."""
    given: Any = pictures
    if isinstance(given, str | os.PathLike):
        return expand([given]) if os.path.isdir(given) else [os.fspath(given)]
    if is_array(given):
        if len(given.shape) == 4 or (isinstance(given, np.ndarray) and given.dtype.kind in "OUS"):
            return pictures  # type: ignore[return-value]
        channel_axis(given)
    if _is_picture(given):
        return [given]
    # Iterating over a dict or a table would give its keys or columns, to be taken for paths.
    keyed = isinstance(given, Mapping | io.TextIOBase) or hasattr(type(given), "columns")
    if not keyed and (isinstance(given, Iterable) or (hasattr(given, "__getitem__") and hasattr(given, "__len__"))):
        return given if isinstance(given, list | tuple) else map(_snapshot, given)
    raise _not_a_picture(given)


def _snapshot(picture: Any) -> Picture:
    """The picture as it is now: by the time that it is read, an iterator may have changed or closed its object."""
    if is_array(picture):
        return picture.copy() if isinstance(picture, np.ndarray) else picture.detach().clone()
    if isinstance(picture, bytearray | memoryview):
        return bytes(picture)
    if isinstance(picture, str | os.PathLike | bytes) or not _is_picture(picture):
        return picture
    twin: Any
    try:
        if not isinstance(picture, Image.Image):
            twin = as_file(picture)
        elif type(picture) is JpegImageFile and picture.tile and picture.fp and not picture.decoderconfig:
            twin = JpegImageFile(as_file(picture.fp))  # it can still be decoded on another thread
            twin.info = dict(picture.info)
        else:
            twin = read_image(picture)
    except (OSError, ValueError, UnreadableFile) as error:
        twin = _Failed(getattr(error, "cause", str(error)))
    twin.name = twin.filename = name_of(picture)
    return twin


@dataclass
class _Failed:
    """A file in place of a picture that could not be read, so that it fails in its turn."""

    cause: str

    def read(self) -> bytes:
        raise ValueError(self.cause)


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
    kinds = """a path, a PIL image, a file's bytes, a file opened with mode "rb", a NumPy array or a torch tensor"""
    return WrongType(f"{type(value).__name__} is not a picture: give {kinds}")


def as_file(source: Any) -> BinaryIO:
    if hasattr(source, "read"):
        with suppress(AttributeError, OSError):  # as Pillow does: a buffer that was just written stands at its end
            source.seek(0)
        return io.BytesIO(source.read())
    if not isinstance(source, str | os.PathLike):
        return io.BytesIO(source)
    if (packed := read_member(os.fsdecode(source))) is not None:
        return io.BytesIO(packed)
    if is_url(source):
        raise ValueError("a URL; download it first, as only a data set's tar shards are read from a server")
    if not stat.S_ISREG(os.stat(source).st_mode):  # opening a pipe would wait for ever
        raise ValueError("a folder or device, not a picture" if os.access(source, os.R_OK) else "Permission denied")
    return open(source, "rb")


def _decode(file: BinaryIO, at_least: int | None) -> Image.Image:
    return _as_shown(*opening.decode(file, at_least), at_least, shared=False)


def _as_shown(image: Image.Image, whole: tuple[int, int], at_least: int | None, shared: bool) -> Image.Image:
    """`shared` says that `image` is the caller's."""
    orientation, huge = orientation_of(image), image.width * image.height > _HUGE
    if huge or grey.is_deep(image) or colour.code_points(image.info):
        factor = min(max(min(image.size) // at_least, 1), 8) if huge and at_least else 1
        shown = _by_strips(image, orientation, factor, shared)
    elif (shown := _upright(colour.to_srgb(image, image.info), orientation)) is image:
        # A plugin's object depends on its file and its `info`. A copy would add half to a large JPEG's time.
        shown = Image.new("RGB", image.size, None)
        shown.im = image.copy().im if shared or image.readonly else image.im
    whole = whole[::-1] if orientation in (5, 6, 7, 8) else whole
    shown.info = {} if shown.size == whole else {"whole_size": whole}
    return shown


def orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # faulty EXIF raises many types
        stated = image.getexif()[ExifTags.Base.Orientation]
        return int(stated[0] if isinstance(stated, bytes | tuple) else stated)
    return 1


def _by_strips(image: Image.Image, orientation: int, factor: int, shared: bool) -> Image.Image:
    """Converted, reduced by `factor` and turned, with no whole copy for each step."""
    rows = max(_STRIP // image.width // factor, 1) * factor
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    strips = grey.to_8_bits(image, boxes) if grey.is_deep(image) else map(image.crop, boxes)
    # As arrays, pixels take three bytes and not four; the source is freed before the result is made.
    parts = [np.asarray(colour.to_srgb(strip, image.info).reduce(factor)) for strip in strips]
    if not shared:
        image.close()
    size, at, sideways = (parts[0].shape[1], sum(map(len, parts))), 0, orientation in (5, 6, 7, 8)
    shown = Image.new("RGB", size[::-1] if sideways else size)
    for part in reversed(parts) if orientation in (3, 4, 6, 7) else parts:  # their first row comes last
        shown.paste(_upright(Image.fromarray(part), orientation), (at, 0) if sideways else (0, at))
        at += len(part)
    return shown


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image
