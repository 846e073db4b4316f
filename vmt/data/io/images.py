"""The one image reader: any file to the RGB picture that a viewer shows."""

import io
import os
import stat
import warnings
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from vmt.base.errors import UnreadableFile
from vmt.base.files import PathLike
from vmt.data.io.members import read_member

Picture = PathLike | Image.Image
MAX_PIXELS = 300_000_000

# Only raster formats: Pillow would hand an EPS file, whatever its name, to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
_SRGB = ImageCms.createProfile("sRGB")

pillow_heif.register_heif_opener()
PngImagePlugin.MAX_TEXT_CHUNK = 64 << 20  # editors keep their whole history in a PNG's text
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow warns above this and refuses above twice this
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(source: Picture | BinaryIO, at_least: int | None = None) -> Image.Image:
    """The upright sRGB picture, or `UnreadableFile`.

    With `at_least`, a JPEG may be decoded at a half, quarter or eighth of its size, which is
    several times faster; both sides stay at least that long, and `info` then has the `whole_size`.
    """
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source.copy())
        if not isinstance(source, str | os.PathLike):
            return _decode(source, at_least)
        if (packed := read_member(os.fsdecode(source))) is not None:
            return _decode(io.BytesIO(packed), at_least)
        if not stat.S_ISREG(os.stat(source).st_mode):  # opening a pipe would wait for ever
            raise ValueError("a folder or device, not a picture")
        with open(source, "rb") as file:
            return _decode(file, at_least)
    except MemoryError:  # no fault of the file's
        raise
    except Exception as error:  # decoders raise many types on damaged files
        raise UnreadableFile(name_of(source), getattr(error, "strerror", None) or str(error)) from None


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
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return str(getattr(source, "filename", "") or "<picture>")


def _decode(file: BinaryIO, at_least: int | None) -> Image.Image:
    start = file.read(2)
    if not start:
        raise ValueError("the file is empty")
    if start == b"\xff\xd8":
        # Some cameras omit a JPEG's end marker. These zeros stand in for it, but not for missing rows.
        file = io.BytesIO(start + file.read() + bytes(16))
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("not a picture in a known format") from None
    except Image.DecompressionBombError:
        raise ValueError(f"far above the limit of {MAX_PIXELS // 10**6} megapixels") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is above the limit of {MAX_PIXELS // 10**6} megapixels")
    whole = image.size
    if at_least:
        image.draft(None, (at_least, at_least))
    image.load()
    decoded, shown = image.size, _as_shown(image)
    if decoded != whole:
        shown.info["whole_size"] = whole if shown.size == decoded else whole[::-1]
    return shown


def _as_shown(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK", "LAB"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}  # all of it has been applied, and must not be applied again
    return image


def _to_8_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image))
    if image.mode == "F":
        values = values * 255 if values.max() <= 1 else values
    elif image.mode != "I" or values.max() > 255:
        values = values >> 8
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do. Viewers ignore a profile that is damaged or does not fit."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform can be shared by threads.
        return ImageCms.buildTransform(source, _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
