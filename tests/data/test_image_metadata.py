import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.awkward import encoded, grey_tiff, png_chunk, tag_directory, with_chunk
from vmt.base.errors import UnreadableFile
from vmt.data.io.images import read_image

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24), np.uint8)
BROKEN_TAGS = {
    315: (2, 5000, b"\xff\xff\xff\x7f"),  # far beyond the file
    282: (2, 4, b"abc\0"),
    283: (5, 1, bytes(8)),
    296: (3, 2, b"\3\0\3\0"),
    34665: (4, 1, b"\xff\xff\0\0"),
    34675: (3, 1, b"\7\0"),
    40000: (99, 1, b""),
}
XMP = b'<x tiff:Orientation="6"/>'


def with_segment(marker, content, jpeg=None):
    jpeg = jpeg or encoded(PIXELS, "JPEG")
    return jpeg[:2] + struct.pack(">BBH", 255, marker, len(content) + 2) + content + jpeg[2:]


def with_exif(kind, exif):
    if kind == "JPEG":
        return with_segment(0xE1, b"Exif\0\0" + exif)
    return encoded(PIXELS, kind, exif=exif)


def assert_shown(data, kind, turned=False):
    expected = np.asarray(read_image(encoded(PIXELS, kind)))
    np.testing.assert_array_equal(read_image(data), np.rot90(expected, -turned))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "turned"),
    [
        (6, True),
        ((1, 1, b"\6"), True),
        ((2, 2, b"6\0"), True),
        ((3, 2, b"\6\0\0\0"), True),
        ((5, 1, struct.pack("<II", 12, 2)), True),
        ((5, 1, bytes(8)), False),
        ((11, 1, struct.pack("<f", float("nan"))), False),
        ((2, 4, b"top\0"), False),
        ((3, 0, b""), False),
        (0, False),
        (9, False),
    ],
)
def test_a_readable_orientation_counts_among_broken_tags(kind, orientation, turned, capfd):
    tags = BROKEN_TAGS | {274: orientation}
    if kind == "TIFF":
        del tags[296]  # Pillow cannot open a TIFF whose resolution is text and in centimetres
        assert_shown(grey_tiff(zlib.compress(PIXELS.tobytes()), (24, 16), 8, tags | {259: 8}), kind, turned)
        assert_shown(grey_tiff(PIXELS.tobytes(), (24, 16), 8, tags), kind, turned)
    else:
        assert_shown(with_exif(kind, tag_directory(tags)), kind, turned)
    assert capfd.readouterr().err == "" or kind == "TIFF"  # libtiff prints its own complaints


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_may_be_cut_anywhere(kind):
    exif = tag_directory({274: 6, 296: 2}, ">")
    for size in (*range(1, 22), *range(34, len(exif))):  # between these, it depends on Pillow's release
        assert_shown(with_exif(kind, exif[:size]), kind, turned=size >= 34)


@pytest.mark.parametrize("kind", ["AVIF", "HEIF"])
def test_heif_is_turned_once(kind):
    exif = Image.Exif()
    exif[274], exif[271] = 6, "maker"
    data = encoded(PIXELS, kind, exif=exif.tobytes(), xmp=b"\xff<" + XMP)
    assert_shown(data, kind, turned=True)
    if kind == "HEIF":
        assert_shown(data.replace(b"MM\0*", b"junk"), kind, turned=True)


@pytest.mark.parametrize(
    ("marker", "content"),
    [
        (0xE0, b"JFIF"),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0\xff<"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"ICC_PROFILE\0\1\3junk"),
        (0xE2, b"MPF\0junk"),
        (0xE2, b"MPF\0" + tag_directory({45057: 9, 45058: (7, 4, b"junk")})),
        (0xED, b"Photoshop 3.0\08BIM\4\4"),
        (0xEE, b"Adobe"),
    ],
)
def test_faulty_jpeg_segments_are_skipped(marker, content):
    assert_shown(with_segment(marker, content), "JPEG")
    turned = with_exif("JPEG", tag_directory({274: 6}))
    assert_shown(with_segment(marker, content, turned)[:-2], "JPEG", turned=True)


@pytest.mark.parametrize("last", [False, True])
def test_faulty_png_chunks_are_skipped(last):
    chunks = [png_chunk(kind, b"\1") for kind in (b"pHYs", b"gAMA", b"iCCP", b"tRNS", b"cICP", b"acTL", b"eXIf")]
    chunks += [
        png_chunk(b"tEXt", b"a\0b")[:-4] + b"junk",
        png_chunk(b"tEXt", b"transparency\0yes"),
        png_chunk(b"zTXt", b"XML:com.adobe.xmp\0\7junk"),
        png_chunk(b"zTXt", b"history\0\0" + zlib.compress(bytes(70 << 20), 1)),
        png_chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
    ]
    for chunk in chunks:
        assert_shown(with_chunk(encoded(PIXELS, "PNG"), chunk, last), "PNG")
        if b"eXIf" not in chunk:
            assert_shown(with_chunk(with_exif("PNG", tag_directory({274: 6})), chunk, last), "PNG", turned=True)


def test_orientation_is_found_wherever_it_is_kept():
    exif = tag_directory({274: 6})
    for kind, content in (
        (b"eXIf", exif),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP)),
        (b"tEXt", b"Raw profile type exif\0\nexif\n32\n" + (b"Exif\0\0" + exif).hex().encode()),
    ):
        assert_shown(with_chunk(encoded(PIXELS, "PNG"), png_chunk(kind, content), last=True), "PNG", turned=True)
    for kind in ("JPEG", "WEBP"):
        assert_shown(encoded(PIXELS, kind, xmp=XMP), kind, turned=True)
    assert_shown(encoded(PIXELS, "TIFF", exif=exif, big_tiff=True), "TIFF", turned=True)


@pytest.mark.parametrize("tags", [{50706: (1, 4, b"\1\4\0\0")}, {254: 1, 330: 8}])
def test_a_camera_raw_file_is_not_taken_for_its_preview(tags):
    with pytest.raises(UnreadableFile, match="camera raw"):
        read_image(grey_tiff(PIXELS.tobytes(), (24, 16), 8, tags))


def test_a_tiffs_leading_thumbnail_is_not_taken_for_the_picture():
    page = Image.fromarray(PIXELS)
    page.encoderinfo = {"tiffinfo": {254: 0}}
    with pytest.raises(UnreadableFile, match="preview"):
        read_image(encoded(PIXELS[:2, :3], "TIFF", tiffinfo={254: 1}, save_all=True, append_images=[page]))
