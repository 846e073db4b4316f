import io
import struct
import zlib

import numpy as np
import PIL
import pytest
from PIL import Image

from tests.awkward import encoded, grey_tiff, png_chunk, with_chunk
from vmt.base.errors import UnreadableFile
from vmt.data.io.images import read_image

pytestmark = pytest.mark.filterwarnings("error")

RAMP = np.arange(256).reshape(8, 32)
# From linear sRGB: by ITU-R BT.2087, and by CSS Color 4.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])


def srgb(light):
    return 1.055 * light ** (1 / 2.4) - 0.055


def pq(light):
    power = (light * 203 / 10000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    display = light * 203 / 1000
    scene = display * (display @ [0.2627, 0.6780, 0.0593]) ** (-0.2 / 1.2)
    return np.array([(3 * e) ** 0.5 if e <= 1 / 12 else 0.17883 * np.log(12 * e - 0.28467) + 0.55991 for e in scene])


def tagged(kind, signal, primaries, transfer):
    image = Image.new("RGB", (16, 16), tuple(round(255 * each) for each in signal))
    if kind == "PNG":
        return with_chunk(encoded(image, kind), png_chunk(b"cICP", bytes([primaries, transfer, 0, 1])))
    if kind == "HEIF":
        return encoded(image, kind, quality=95, color_primaries=primaries, transfer_characteristics=transfer)
    before, after = encoded(image, kind, quality=100).split(b"nclx")
    return before + b"nclx" + struct.pack(">HH", primaries, transfer) + after[4:]


@pytest.mark.parametrize("kind", ["PNG", "HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("primaries", "matrix", "transfer", "curve"),
    [(9, TO_BT2020, 16, pq), (9, TO_BT2020, 18, hlg), (9, TO_BT2020, 14, srgb), (12, TO_P3, 13, srgb)],
)
def test_code_points_are_applied(kind, primaries, matrix, transfer, curve):
    light = np.array([0.5, 0.2, 0.08])
    shown = read_image(tagged(kind, curve(matrix @ light), primaries, transfer))
    assert shown.getpixel((8, 8)) == pytest.approx(tuple(255 * srgb(light)), abs=5)  # a step of PQ is 3 of sRGB


def test_highlights_are_compressed_not_clipped():
    shown = [read_image(tagged("PNG", [pq(light)] * 3, 9, 16)).getpixel((0, 0))[0] for light in (0, 1, 2, 5, 49)]
    assert shown == pytest.approx([0, 231, 245, 251, 255], abs=2)


@pytest.mark.parametrize("kind", ["PNG", "HEIF", "AVIF"])
@pytest.mark.parametrize("code", [(1, 13), (1, 1), (2, 2), (6, 6)])
def test_ordinary_code_points_change_nothing(kind, code):
    data = tagged(kind, (0.8, 0.3, 0.1), *code)
    assert read_image(data).tobytes() == Image.open(io.BytesIO(data)).tobytes()


@pytest.mark.parametrize("kind", ["PNG", "HEIF", "AVIF"])
def test_an_opened_picture_keeps_its_code_points(kind, tmp_path):
    (path := tmp_path / "a").write_bytes(data := tagged(kind, (0.5, 0.4, 0.3), 9, 16))
    with Image.open(path) as loaded:
        loaded.load()
    opened = Image.open(io.BytesIO(data))
    assert read_image(opened) == read_image(opened) == read_image(loaded) == read_image(data)


def assert_grey(data, expected=RAMP, within=1):
    np.testing.assert_allclose(np.asarray(read_image(data), int)[..., 1], expected, atol=within)


def ramp(bits):
    return (RAMP / 255 * (2**bits - 1)).round().astype(np.uint16)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM", "JPEG2000"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_stored_in_16(kind, bits):
    assert_grey(encoded(ramp(bits), kind), within=0)
    assert_grey(encoded(ramp(bits) // 2, kind), RAMP // 2)  # a darker picture stays darker


@pytest.mark.parametrize("kind", ["PNG", "<", ">", "deflated"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [3, 4])
def test_fewer_bits_of_colour_stored_in_16(kind, bits, channels):
    values = np.dstack([ramp(bits) // 2, ramp(bits), ramp(bits) // 4, np.full_like(ramp(bits), 65535)][:channels])
    height, width = RAMP.shape
    if kind == "PNG":
        header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 6, 0, 0, 0))
        rows = b"".join(b"\0" + row.tobytes() for row in values.astype(">u2"))
        data = b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    else:
        order, tags = ">" if kind == ">" else "<", {262: 2, 277: channels, 259: 8 if kind == "deflated" else 1}
        pixels = values.astype(order + "u2").tobytes()
        data = grey_tiff(zlib.compress(pixels) if kind == "deflated" else pixels, (width, height), 16, tags, order)
    assert_grey(data, within=0)
    assert read_image(data) == read_image(values)


def test_dark_pictures_on_the_full_scale_stay_dark():
    for factor in (256, 257):
        assert_grey(encoded((RAMP // 8 * factor).astype(np.uint16), "PNG"), RAMP // 8, within=0)


def test_a_stated_depth_comes_first():
    dark = ramp(12) // 8
    assert_grey(b"P5 32 8 4095\n" + dark.astype(">u2").tobytes(), RAMP // 8)
    packed = np.packbits(dark[..., None] >> np.arange(12)[::-1] & 1).tobytes()
    assert_grey(grey_tiff(packed, (32, 8), 12), RAMP // 8)
    assert_grey(grey_tiff(zlib.compress(packed), (32, 8), 12, {259: 8}), RAMP // 8)


def test_jpeg2000_states_its_precision():
    # Samples are coded around half of the range, so these become dark 12-bit values.
    data = bytearray(encoded(ramp(12) // 8 + (2**15 - 2**11), "JPEG2000", no_jp2=True))
    data[42] = 12 - 1
    assert_grey(data, RAMP // 8)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_grey_heic(bits):
    assert_grey(encoded(ramp(16) // 8, "HEIF", quality=-1, bit_depth=bits), RAMP // 8)


@pytest.mark.parametrize(("bits", "tags"), [(10, {}), (14, {}), (64, {339: 3}), (16, {277: 2, 338: 2})])
def test_a_tiff_that_pillow_cannot_open_is_refused(bits, tags):
    with pytest.raises(UnreadableFile, match="unsupported"):
        read_image(grey_tiff(bytes(2048), (32, 8), bits, tags))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("code", "low", "high"),
    [
        ("i1", -128, 127),
        ("u2", 0, 65535),
        ("i2", 0, 4095),
        ("i2", -1024, 3071),
        ("i2", -32768, 32767),
        ("i4", 0, 255),
        ("i4", -(2**31), 2**31 - 1),
        ("u4", 0, 2**32 - 1),
        ("f4", 0, 1),
        ("f4", 0, 255),
        ("f4", -1, 1),
        ("f4", 0, 1e-4),
        ("f4", 0, 5),
        ("f4", 270, 300),
    ],
)
def test_each_type_of_tiff_sample(code, low, high, order):
    values = (low + RAMP / 255 * (high - low)).astype(order + code)
    tags, bits = {339: "uif".index(code[0]) + 1}, 8 * values.itemsize
    for compression, pixels in ((1, values.tobytes()), (8, zlib.compress(values.tobytes()))):
        for photometric, expected in ((1, RAMP), (0, 255 - RAMP)):
            try:
                assert_grey(
                    grey_tiff(pixels, (32, 8), bits, tags | {259: compression, 262: photometric}, order), expected
                )
            except UnreadableFile:  # never wrong pixels, and only these may be refused
                old = int(PIL.__version__.split(".")[0]) < 13
                assert (photometric == 0 and code not in ("u2", "f4")) or (old and order == ">")


@pytest.mark.parametrize("white", [1, 255])
def test_odd_floats_do_not_set_the_scale(white):
    values, expected = (RAMP / 510 * white).astype(np.float32), RAMP // 2
    values[0, :6] = np.nan, np.inf, -np.inf, -3.4e38, 1.05 * white, -9999
    expected[0, :6] = 0, 255, 0, 0, 255, 0
    assert_grey(encoded(values, "TIFF", tiffinfo={42113: "-9999"}), expected)
    assert_grey(encoded(values * np.nan, "TIFF"), 0)


def test_one_hot_pixel_does_not_blacken_floats():
    values = np.tile(RAMP / 255, (8, 1)).astype(np.float32)
    values[-1, -1] = 1e6
    assert_grey(encoded(values, "TIFF"), np.tile(RAMP, (8, 1)))


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_grey_with_transparency(bits):
    hole = RAMP % 32 < 4
    expected = np.where(hole, 255, RAMP)
    assert_grey(encoded(np.where(hole, 65534, ramp(bits)), "PNG", transparency=65534), expected)
