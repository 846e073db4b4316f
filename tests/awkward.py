"""One photo, saved in the ways that cameras, scanners and editors save them."""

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
    put("<img src=x onerror=alert(1)>.jpg", photo)
    put("really-png.jpg", photo, kind="PNG")
    put("press.jpg", photo.convert("CMYK"))
    put("grey.jpg", grey, grey)
    for suffix in ("png", "tif"):
        put(f"deep.{suffix}", Image.fromarray(np.asarray(grey, np.uint16) << 8), grey)

    opaque = np.arange(160)[:, None].repeat(240, 1) >= 64
    for name, base in (("cut-out.png", photo), ("grey-cut-out.png", grey)):
        stored = Image.composite(base, Image.new(base.mode, base.size), Image.fromarray(opaque))
        stored.putalpha(Image.fromarray(opaque).convert("L"))
        put(name, stored, Image.composite(base, Image.new(base.mode, base.size, "white"), Image.fromarray(opaque)))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edited " * 500_000, zip=True)
    put("much-edited.png", photo, pnginfo=notes)
    put("endless.jpg", photo)
    whole = (folder / "endless.jpg").read_bytes()
    (folder / "endless.jpg").write_bytes(whole[:-2])

    broken = {"nothing.jpg": b"", "page.jpg": b"<!doctype html>", "cut-off.jpg": whole[: len(whole) * 9 // 10]}
    litter = ("._SHOUT.JPG", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "@eaDir/a.jpg/b.jpg", "notes.xmp")
    for name, content in (broken | dict.fromkeys(litter, whole)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return SimpleNamespace(folder=folder, shown=shown, broken=list(broken))
