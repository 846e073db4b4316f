"""From a file of any format, known by its content, or from the caller's PIL image, to stored pixels."""

from typing import BinaryIO

import PIL.Image

from vmt.data.io.imaging import heif, jpeg, png, tiff, webp
from vmt.data.io.imaging.exif import from_hex_profile, orientation_of
from vmt.data.io.imaging.pillow import MAX_PIXELS, Image, TiffImagePlugin, check_size, from_callers
from vmt.data.io.imaging.stored import Stored, load, read_at


def from_file(file: BinaryIO, at_least: int | None) -> Stored:
    start = file.read(16)
    if not start:
        raise ValueError("the file is empty")
    if start.startswith(b"\xff\xd8"):
        decode = jpeg.decode
    elif start.startswith(png.SIGNATURE):
        decode = png.decode
    elif start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        decode = webp.decode
    elif start[4:8] == b"ftyp" and start[8:12] in heif.BRANDS:
        decode = heif.decode
    elif start.startswith(tuple(TiffImagePlugin.PREFIXES)):
        decode = tiff.decode
    else:
        decode = _decode_other
    file.seek(0)
    try:
        return decode(file, at_least)
    except PIL.UnidentifiedImageError:
        known = decode is not _decode_other
        raise ValueError(
            "damaged, or a variant of its format that cannot be read" if known else "not a picture in a known format"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"far above the limit of {MAX_PIXELS // 10**6} megapixels") from None


def from_image(image: PIL.Image.Image) -> Stored:
    """It shares the pixels of `image`. Only the metadata that Pillow kept can count."""
    check_size(*image.size)
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    stored = Stored(from_callers(image), image.size)

    def stated(key: str) -> bytes:
        value = image.info.get(key)
        return value.encode(errors="replace") if isinstance(value, str) else value if isinstance(value, bytes) else b""

    exif = stated("exif") or from_hex_profile(stated("Raw profile type exif"))
    stored.orientation = orientation_of(exif, stated("xmp") or stated("XML:com.adobe.xmp"))
    stored.profile, stored.cicp = heif.colour_of(image.info)
    if tags := getattr(image, "tag_v2", None):
        stored.depth.white_is_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        stored.depth.limits = (0, 4095) if tags.get(TiffImagePlugin.BITSPERSAMPLE) == (12,) else None
    return stored


def _decode_other(file: BinaryIO, at_least: int | None) -> Stored:
    # Only raster formats: Pillow would hand an EPS file, whatever its name, to Ghostscript.
    image = Image.open(file, formats=("GIF", "BMP", "PPM", "JPEG2000"))
    arguments = image.tile[0].args if image.tile else None
    stored = load(image)
    # Where PGM's maxval or JPEG 2000's precision is under 16 bits, Pillow has scaled the values to 16.
    if image.format == "PPM" and image.mode == "I":
        scaled = isinstance(arguments, tuple) and arguments[-1] != 0xFFFF
    else:
        scaled = image.format == "JPEG2000" and image.mode == "I;16" and _jpeg2000_precision(file) != 16
    stored.depth.limits = (0, 0xFFFF) if scaled else None
    stored.profile = image.info.get("icc_profile")
    return stored


def _jpeg2000_precision(file: BinaryIO) -> int | None:
    """The first component's, from the SIZ segment that opens the codestream."""
    segment = read_at(file, 0, 1 << 20).partition(b"\xff\x4f\xff\x51")[2]
    return (segment[38] & 0x7F) + 1 if len(segment) > 38 else None
