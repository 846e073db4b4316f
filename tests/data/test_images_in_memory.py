import io
import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from tests.awkward import encoded
from vmt.base.errors import UnreadableFile, WrongType
from vmt.data.io.images import each_picture, name_of, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PLANES = torch.from_numpy(PIXELS).permute(2, 0, 1)
PNG = encoded(PIXELS, "PNG")
KINDS = {
    "image": Image.fromarray(PIXELS),
    "bytes": PNG,
    "bytearray": bytearray(PNG),
    "memoryview": memoryview(PNG),
    "file": io.BytesIO(PNG),
    "uint8": PIXELS,
    "uint16": PIXELS.astype(">u2") * 257,
    "int64": PIXELS.astype(int),
    "0 to 1": PIXELS / 255,
    "0 to 255": PIXELS.astype(np.float16),
    "opaque": np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)]),
    "array of planes": PLANES.numpy(),
    "tensor": PLANES,
    "with grad": (PLANES / 255).requires_grad_(),
    "bf16": PLANES.bfloat16(),
    "tensor of pixels": torch.from_numpy(PIXELS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_same_pixels(kind):
    (picture,) = each_picture(KINDS[kind])
    for _ in range(2):
        shown = read_image(picture)
        np.testing.assert_array_equal(shown, PIXELS)
        shown.paste("red", (0, 0, 8, 6))  # must not reach the source


def test_grey_masks_and_alpha():
    grey = PIXELS[..., 0]
    for each in (grey, grey[..., None], PLANES[0], PLANES[:1]):
        np.testing.assert_array_equal(read_image(each), np.dstack([grey] * 3))
    np.testing.assert_array_equal(read_image(PIXELS > 99), (PIXELS > 99) * 255)
    assert read_image(np.zeros((6, 8, 4))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "I", "F"])
def test_an_image_of_any_mode(mode):
    image = Image.new("RGBA", (4, 4), "white").convert(mode if mode == "RGBa" else "RGB").convert(mode)
    assert read_image(image).getpixel((0, 0)) == pytest.approx((255, 255, 255), abs=3)


def test_an_ambiguous_shape_is_in_its_librarys_layout():
    assert read_image(np.zeros((3, 5, 4), np.uint8)).size == (5, 3)
    assert read_image(torch.zeros(3, 5, 4)).size == (4, 5)


def test_a_stream_that_cannot_seek():
    reading, writing = os.pipe()
    os.write(writing, PNG)
    os.close(writing)
    with open(reading, "rb") as file:
        np.testing.assert_array_equal(read_image(file), PIXELS)
        assert name_of(file) == "<file>"


@pytest.mark.parametrize(
    "value",
    [
        (PLANES / 255 - 0.45) / 0.225,
        PIXELS / 127.5 - 1,
        PIXELS / 128 + 0.3,
        PIXELS - 120.0,
        PIXELS.astype(int) * 9,
        PIXELS * np.nan,
        PIXELS * 1j,
        PIXELS[..., :2],
        PIXELS[:0],
        PIXELS[None],
        PIXELS.ravel(),
        io.StringIO("text"),
        [[1, 2], [3, 4]],
        None,
        7,
    ],
)
def test_what_is_no_picture_is_the_callers_fault(value):
    with pytest.raises(WrongType):
        read_image(value)


@pytest.mark.parametrize("value", [b"", b"text", PNG[:60], io.BytesIO(PNG[:60])])
def test_damaged_bytes_are_unreadable(value):
    with pytest.raises(UnreadableFile):
        read_image(value)


def test_several_pictures(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    for path in paths:
        KINDS["image"].save(path)
    for given in (tmp_path, paths, np.array(paths), np.array(paths, object), iter(paths)):
        assert list(map(name_of, each_picture(given))) == paths
    assert each_picture(paths[0]) == paths[:1]
    for batch in (np.stack([PIXELS] * 2), torch.stack([PLANES] * 2)):
        np.testing.assert_array_equal([read_image(each) for each in each_picture(batch)], [PIXELS] * 2)
    assert next(iter(each_picture(paths[index] for index in range(99)))) == paths[0]


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "MPO"])
def test_each_frame_of_a_sequence_is_its_own(kind):
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue", "white")]
    opened = Image.open(io.BytesIO(encoded(frames[0], kind, save_all=True, append_images=frames[1:])))
    taken = list(each_picture(ImageSequence.Iterator(opened)))
    np.testing.assert_allclose(np.array([read_image(each) for each in taken], int), np.array(frames, int), atol=3)


def test_an_iterator_may_reuse_its_buffer():
    array, tensor, data, file = PIXELS.copy(), PLANES.clone(), bytearray(PNG), io.BytesIO(PNG)
    listed = [array, tensor, data, memoryview(data), file]
    assert each_picture(listed) is listed
    taken = list(each_picture(iter(listed)))
    array[:], tensor[:], data[:] = 0, 0, bytes(len(data))
    file.truncate(0)
    np.testing.assert_array_equal([read_image(each) for each in taken], [PIXELS] * 5)


@pytest.mark.parametrize("opener", [Image.open, lambda path: open(path, "rb")])  # noqa: SIM115
def test_an_iterator_may_close_its_files(opener, awkward, tmp_path):
    def opened(paths):
        for path in paths:
            with opener(path) as picture:
                yield picture

    (cut := tmp_path / "cut.png").write_bytes(PNG[:60])
    names = ("turned-6.jpg", "turned-6.tif", "turned-6.png", "press.jpg", "12-bit.png", "cut-out.png", "phone.HEIC")
    paths = [str(awkward.folder / name) for name in names]
    failed, *taken = each_picture(opened([cut, *paths]))
    assert list(map(name_of, taken)) == paths
    assert list(map(read_image, taken)) == list(map(read_image, paths))
    with pytest.raises(UnreadableFile, match="cut.png: .*truncated"):
        read_image(failed)


class Table:
    """As a DataFrame, it iterates over the names of its columns."""

    columns = ("path", "label")

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize("value", [{"a.png": 1}, Table(), None, 7, 0.5, np.zeros(5), torch.zeros(2, 9, 9)])
def test_what_holds_no_pictures_raises_at_once(value):
    with pytest.raises(WrongType):
        each_picture(value)


def test_names(tmp_path):
    names = [name_of(KINDS[kind]) for kind in ("image", "bytes", "file", "uint8", "tensor")]
    assert names == ["<picture>", f"<{len(PNG)} bytes>", "<file>", "<array 6x8x3>", "<tensor 3x6x8>"]
    (path := tmp_path / "a.png").write_bytes(PNG)
    with open(path, "rb") as file, Image.open(path) as image:
        assert name_of(file) == name_of(image) == name_of(path) == str(path)
