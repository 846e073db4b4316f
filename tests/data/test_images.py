import io
import os
import random
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile

import vmt
from tests.awkward import encoded, looks_like, png_chunk, with_chunk
from tests.helpers import photos
from vmt.base.card import ImageInput
from vmt.base.errors import UnreadableFile
from vmt.data.augment import Augmentation
from vmt.data.augment.cropping import Cropper
from vmt.data.io import images
from vmt.data.io.jpeg import plain_jpeg, whole
from vmt.data.io.walk import subfolders, walk
from vmt.data.strings import Strings


def test_each_picture_is_what_a_viewer_shows(awkward):
    wrong = [
        name for name, shown in awkward.shown.items() if not looks_like(vmt.read_image(awkward.folder / name), shown)
    ]
    assert not wrong


def test_an_opened_picture_is_turned_once_and_left_as_it_was(awkward):
    opened = Image.open(awkward.folder / "turned-6.jpg")
    assert looks_like(vmt.read_image(vmt.read_image(opened)), awkward.shown["turned-6.jpg"])
    assert opened.size == (160, 240)


def test_training_sees_what_prediction_sees(awkward):
    paths = Strings(str(awkward.folder / name) for name in ("old.bmp", "turned-8.jpg", "press.jpg", "phone.HEIC"))
    crop = Cropper(paths, ImageInput(), Augmentation(crop_scale=0.9))
    upright, *others = (Image.fromarray(crop(index, (160, 160), seed=1).numpy()) for index in range(4))
    assert all(looks_like(each, upright) for each in others)


def test_an_unreadable_file_is_named(awkward, tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    for path in (*(awkward.folder / name for name in awkward.broken), tmp_path / "gone.jpg", tmp_path / "pipe.jpg"):
        with pytest.raises(vmt.VmtError, match=path.name):
            vmt.read_image(path)


def test_walking_finds_all_but_litter(awkward):
    found = [os.path.relpath(path, awkward.folder) for path in walk(awkward.folder)]
    assert sorted(found) == sorted([*awkward.shown, *awkward.broken])


def test_walking_survives_a_circle_of_links(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/x.jpg").touch()
    (tmp_path / "a/back").symlink_to(tmp_path)
    assert list(walk(tmp_path)) == [str(tmp_path / "a/x.jpg")]


def test_a_dangling_link_is_reported(tmp_path, caplog):
    (tmp_path / "roses").symlink_to(tmp_path / "unplugged")
    assert list(walk(tmp_path)) == subfolders(tmp_path) == subfolders(tmp_path) == []
    assert caplog.text.count("roses: a link to something that is not there") == 2


def test_a_colour_profile_is_applied(tmp_path):
    # sRGB's profile with its red and blue primaries swapped: stored red is shown blue.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    for name, content in (("swapped.png", profile), ("damaged.png", b"nonsense")):
        Image.new("RGB", (8, 8), (250, 0, 0)).save(tmp_path / name, icc_profile=content)
    assert vmt.read_image(tmp_path / "swapped.png").getpixel((0, 0)) == pytest.approx((0, 0, 250), abs=3)
    repaired = with_chunk((tmp_path / "swapped.png").read_bytes(), png_chunk(b"pHYs", b"\1"))
    assert vmt.read_image(repaired) == vmt.read_image(tmp_path / "swapped.png")
    assert vmt.read_image(tmp_path / "damaged.png").getpixel((0, 0)) == (250, 0, 0)


def test_200_megapixels_are_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg")
    picture = vmt.read_image(tmp_path / "phone.jpg", at_least=224)
    assert picture.size == (2040, 1530)
    assert picture.getpixel((5, 5)) == (90, 90, 90)


@pytest.mark.parametrize("side", [18_000, 90_000])
def test_above_the_limit_a_picture_is_refused_by_its_header(side):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(vmt.VmtError, match="300 megapixels"):
        vmt.read_image(io.BytesIO(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b"")))


def test_quick_reading_is_close_and_thin_pictures_are_cheap(tmp_path):
    processor = vmt.create("vit_ti16", depth=1).processor
    photos()[0].resize((4000, 3000)).save(tmp_path / "large.jpg", quality=92)
    quick, exact = (np.asarray(processor.pictures.read(tmp_path / "large.jpg", each), float) for each in (True, False))
    assert np.abs(quick - exact).mean() < 1.5
    assert processor.images([Image.new("RGB", (1, 500_000))]).shape == (1, 3, 224, 224)


def test_the_result_is_a_plain_image(awkward):
    for name in awkward.shown:
        picture = vmt.read_image(awkward.folder / name)
        assert (type(picture), picture.info, picture.readonly) == (Image.Image, {}, 0), name


def test_importing_and_reading_change_nothing_of_pillow_and_need_no_torch(awkward):
    script = """
import sys, warnings, numpy
from PIL import Image, ImageFile, PngImagePlugin
def state():
    return Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, ImageFile.LOAD_TRUNCATED_IMAGES, warnings.filters[:]
before = state()
from vmt.data.io.images import read_image
list(map(read_image, sys.argv[1:]))
assert state() == before and "torch" not in sys.modules
"""
    paths = [awkward.folder / name for name in awkward.shown]
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.filterwarnings("error")
def test_the_callers_limit_does_not_apply(awkward, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with ThreadPoolExecutor(4) as pool:
        read = list(pool.map(vmt.read_image, [awkward.folder / name for name in awkward.shown]))
    assert Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.undo()
    assert all(map(looks_like, read, awkward.shown.values()))


def test_a_picture_under_the_callers_limit_does_not_lift_it(awkward, monkeypatch):
    monkeypatch.setattr(images.opening, "_lift", None)
    assert all(vmt.read_image(awkward.folder / name) for name in awkward.shown)


KINDS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_refused_whatever_the_caller_allows(kind, monkeypatch):
    whole = encoded(photos()[0].resize((96, 64)), kind)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for tenths in range(1, 10):
        with pytest.raises(UnreadableFile):
            vmt.read_image(whole[: len(whole) * tenths // 10])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_header_raises_nothing_else(kind):
    whole, draws = encoded(photos()[0].resize((24, 16)), kind), random.Random(0)
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[draws.randrange(min(len(whole), 400))] ^= 1 << draws.randrange(8)
        try:
            assert vmt.read_image(damaged).mode == "RGB"
        except UnreadableFile as error:
            assert error.cause


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"progressive": True, "restart_marker_rows": 1}],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(mode, options):
    whole = encoded(photos()[0].resize((40, 24)).convert(mode), "JPEG", **options)
    expected = Image.open(io.BytesIO(whole)).convert("RGB")
    for ending in (whole[:-2], whole[:-1], whole[:-2] + bytes(100), whole + b"trailer"):
        assert vmt.read_image(ending).tobytes() == expected.tobytes()
    for size in range(len(whole) - 2):
        with pytest.raises(UnreadableFile):
            vmt.read_image(whole[:size], at_least=4)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("at_least", [None, 40])
def test_an_end_marker_or_zeros_do_not_hide_missing_data(mode, options, at_least):
    whole = encoded(photos()[0].convert(mode), "JPEG", **options)
    half = len(whole) // 2
    damaged = [whole[:half] + b"\xff\xd9", whole[:half] + bytes(half)]
    for data in damaged if options else [*damaged, whole[: half // 2] + whole[half:]]:
        with pytest.raises(UnreadableFile, match="truncated"):
            vmt.read_image(data, at_least)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_whole_jpeg_may_end_in_grey(mode, options):
    picture = photos()[0].copy()
    picture.paste((128, 128, 128), (0, 100, *picture.size))
    whole = encoded(picture.convert(mode), "JPEG", **options)
    for data in (whole, whole + bytes(100), whole + whole[:900]):
        assert vmt.read_image(data).tobytes() == Image.open(io.BytesIO(whole)).convert("RGB").tobytes()


def test_an_ordinary_jpeg_is_decoded_once(monkeypatch):
    monkeypatch.setattr(images.opening, "_jpeg_parts", None)
    assert vmt.read_image(encoded(photos()[0], "JPEG"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
def test_a_png_must_hold_all_its_rows(mode):
    whole = encoded(photos()[0].resize((40, 24)).convert("L" if mode == "I;16" else mode).convert(mode), "PNG")
    start, row = whole[: whole.index(b"IDAT") - 4], bytes(1 + len(Image.new(mode, (40, 1)).tobytes()))
    short, full = (start + png_chunk(b"IDAT", zlib.compress(row * count)) + whole[-12:] for count in (23, 24))
    assert vmt.read_image(full) == vmt.read_image(Image.open(io.BytesIO(full)))
    with pytest.raises(UnreadableFile, match="truncated"):
        vmt.read_image(short)


@pytest.mark.parametrize("name", ["cut-out.png", "12-bit.png", "palette.gif", "turned-6.png", "press.jpg", "float.tif"])
def test_strips_and_early_reduction_give_the_same_picture(name, awkward, monkeypatch):
    whole = vmt.read_image(awkward.folder / name)
    monkeypatch.setattr(images, "_STRIP", 7 * 240)
    assert vmt.read_image(awkward.folder / name) == whole
    if not name.endswith("jpg"):
        assert vmt.read_image(awkward.folder / name, at_least=40) == whole
        monkeypatch.setattr(images, "_HUGE", 1000)
        small = vmt.read_image(awkward.folder / name, at_least=40)
        assert (small.tobytes(), small.info) == (whole.reduce(4).tobytes(), {"whole_size": (240, 160)})


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_huge_picture_is_turned_strip_by_strip(orientation, awkward, monkeypatch):
    whole = vmt.read_image(path := awkward.folder / f"turned-{orientation}.jpg")
    monkeypatch.setattr(images, "_STRIP", 7 * 240)
    monkeypatch.setattr(images, "_HUGE", 1000)
    assert vmt.read_image(path) == whole


def test_the_quick_route_for_plain_jpegs_gives_the_same_pixels_or_none(awkward, tmp_path):
    photo, draws = photos()[0].resize((203, 150)), np.random.default_rng(0)
    sound = [encoded(photo, "JPEG", subsampling=each, progressive=each == 1) for each in range(3)]
    cut = [each[: draws.integers(len(each))] + tail for each in 5 * sound for tail in (b"", b"\xff\xd9", bytes(9000))]
    for number, data in enumerate(sound + cut):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    paths = map(str, [*tmp_path.iterdir(), *awkward.folder.rglob("*")])
    found = {path: pixels for path in paths if (pixels := plain_jpeg(path, lambda *_: True, whole)) is not None}
    assert {str(tmp_path / f"{number}.jpg") for number in range(3)} <= found.keys()
    assert all(np.array_equal(pixels, vmt.read_image(path)) for path, pixels in found.items())
    assert plain_jpeg(str(tmp_path / "0.jpg"), lambda *size: size != (150, 203), whole) is None


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_a_jpeg_that_is_decoded_down_to_any_row_has_the_same_pixels(options, tmp_path):
    path, data = tmp_path / "a.jpg", encoded(photos()[1].resize((75, 53)), "JPEG", **options)
    path.write_bytes(data)
    expected = np.asarray(vmt.read_image(path))

    def down_to(row):
        return plain_jpeg(str(path), lambda *_: True, lambda *_: (slice(0, row), slice(3, 70)))

    assert all(np.array_equal(down_to(row), expected[:row, 3:70]) for row in range(1, 54))
    path.write_bytes(data[: len(data) * 2 // 3] + b"\xff\xd9")
    parts = {row: part for row in range(1, 54) if (part := down_to(row)) is not None}
    assert all(np.array_equal(part, expected[:row, 3:70]) for row, part in parts.items())
    assert max(parts, default=0) < 45
