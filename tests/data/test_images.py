import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

import vmt
from tests.awkward import looks_like
from tests.helpers import photos
from vmt.data.augment import Augmentation, Augmenter
from vmt.data.io.walk import walk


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
    augment = Augmenter(Augmentation(crop_scale=0.9))
    for name in ("turned-8.jpg", "press.jpg", "phone.HEIC"):
        upright = augment(str(awkward.folder / "old.bmp"), (160, 160), seed=1)
        assert looks_like(augment(str(awkward.folder / name), (160, 160), seed=1), upright)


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


def test_a_colour_profile_is_applied(tmp_path):
    # sRGB's profile with its red and blue primaries swapped: stored red is shown blue.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    for name, content in (("swapped.png", profile), ("damaged.png", b"nonsense")):
        Image.new("RGB", (8, 8), (250, 0, 0)).save(tmp_path / name, icc_profile=content)
    assert vmt.read_image(tmp_path / "swapped.png").getpixel((0, 0)) == pytest.approx((0, 0, 250), abs=3)
    assert vmt.read_image(tmp_path / "damaged.png").getpixel((0, 0)) == (250, 0, 0)


def test_200_megapixels_are_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg")
    picture = vmt.read_image(tmp_path / "phone.jpg", at_least=224)
    assert picture.size == (2040, 1530)
    assert picture.getpixel((5, 5)) == (90, 90, 90)


@pytest.mark.parametrize("side", [18_000, 90_000])
def test_above_the_limit_a_picture_is_refused_by_its_header(side):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(vmt.VmtError, match="300 megapixels"):
        vmt.read_image(io.BytesIO(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")))


def test_quick_reading_is_close_and_thin_pictures_are_cheap(tmp_path):
    processor = vmt.create("vit_ti16", depth=1).processor
    photos()[0].resize((4000, 3000)).save(tmp_path / "large.jpg", quality=92)
    quick, exact = (np.asarray(processor.read(tmp_path / "large.jpg", each), float) for each in (True, False))
    assert np.abs(quick - exact).mean() < 1.5
    assert processor.images([Image.new("RGB", (1, 500_000))]).shape == (1, 3, 224, 224)
