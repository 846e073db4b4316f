"""One photo, saved in the ways that cameras, scanners and editors save them."""

import io
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin

from tests.helpers import photos


def looks_like(picture, expected):
    if picture.mode != "RGB" or picture.size != expected.size:
        return False
    ours, theirs = (np.asarray(each.convert("RGB").reduce(8), float) for each in (picture, expected))
    return np.abs(ours - theirs).mean() < 3


def encoded(image, kind, **options):
    """`image` may be an array."""
    pillow_heif.register_heif_opener()
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def with_chunk(png, chunk, last=False):
    at = len(png) - 12 if last else 33
    return png[:at] + chunk + png[at:]


def tag_directory(tags, order="<", pixels=b""):
    """A TIFF, or a block of EXIF. Each value is a number, or a type, a count and bytes."""
    table, heap = b"", pixels + bytes(len(pixels) % 2)
    for tag, value in sorted(tags.items()):
        kind, count, content = value if isinstance(value, tuple) else (3, 1, struct.pack(order + "H", value))
        if len(content) > 4:
            content, heap = struct.pack(order + "I", 8 + len(heap)), heap + content
        table += struct.pack(order + "HHI4s", tag, kind, count, content)
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(heap))
    return header + heap + struct.pack(order + "H", len(tags)) + table + bytes(4)


def grey_tiff(pixels, size, bits, tags=None, order="<"):
    usual = {256: size[0], 257: size[1], 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: size[1], 279: len(pixels)}
    return tag_directory(usual | (tags or {}), order, pixels)


def write_awkward_pictures(folder):
    """`shown` maps each picture's name to what a viewer shows."""
    pillow_heif.register_heif_opener()
    photo = photos()[0].resize((240, 160))
    grey, shown = photo.convert("L"), {}

    def put(name, stored, seen=photo, kind=None, **options):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        stored.save(folder / name, kind, **({"quality": 95} if "tif" not in name else {}), **options)
        shown[name] = seen

    # Each orientation says which sides of the scene the stored rows and columns start from.
    scene = np.asarray(photo)
    mirrored = [scene, scene[:, ::-1], scene[::-1, ::-1], scene[::-1]]
    for orientation, pixels in enumerate(mirrored + [each.swapaxes(0, 1) for each in mirrored], 1):
        exif = Image.Exif()
        exif[274] = orientation
        for suffix in ("jpg", "png", "webp", "tif") if orientation == 6 else ("jpg",):
            put(f"turned-{orientation}.{suffix}", Image.fromarray(pixels.copy()), exif=exif)

    for name in ("SHOUT.JPG", "phone.HEIC", "web.avif", "old.bmp", "a/same.jpg", "b/same.jpg", "ünï 犬, [1].jpg"):
        put(name, photo)
    for name in ("opaque.webp", "plain.png", "scan.tiff", "raw.ppm", "archive.jp2"):
        put(name, photo)
    put("palette.gif", photo.quantize(), photo.quantize())
    put("<img src=x onerror=alert(1)>.jpg", photo)
    put("really-png.jpg", photo, kind="PNG")
    put("press.jpg", photo.convert("CMYK"))
    put("grey.jpg", grey, grey)
    for suffix in ("png", "tif"):
        put(f"deep.{suffix}", Image.fromarray(np.asarray(grey, np.uint16) << 8), grey)

    put("12-bit.png", Image.fromarray(np.asarray(grey, np.uint16) << 4), grey)
    put("float.tif", Image.fromarray(np.asarray(grey, np.float32) / 255), grey)

    opaque = np.arange(160)[:, None].repeat(240, 1) >= 64
    for name, base in (("cut-out.png", photo), ("cut-out.webp", photo), ("grey-cut-out.png", grey)):
        stored = Image.composite(base, Image.new(base.mode, base.size), Image.fromarray(opaque))
        stored.putalpha(Image.fromarray(opaque).convert("L"))
        put(name, stored, Image.composite(base, Image.new(base.mode, base.size, "white"), Image.fromarray(opaque)))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edited " * 500_000, zip=True)
    put("much-edited.png", photo, pnginfo=notes)
    for name, progressive in (("endless-progressive.jpg", True), ("endless.jpg", False)):
        put(name, photo, progressive=progressive)
        whole = (folder / name).read_bytes()
        (folder / name).write_bytes(whole[:-2])

    broken = {"nothing.jpg": b"", "page.jpg": b"<!doctype html>", "cut-off.jpg": whole[: len(whole) * 9 // 10]}
    litter = ("._SHOUT.JPG", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "@eaDir/a.jpg/b.jpg", "notes.xmp")
    for name, content in (broken | dict.fromkeys(litter, whole)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return SimpleNamespace(folder=folder, shown=shown, broken=list(broken))
