import multiprocessing
import os
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

import vmt
from tests.helpers import photos, write_classes
from vmt.base.card import ImageInput
from vmt.data import decoded
from vmt.data.augment import Augmentation
from vmt.data.augment.batched import augment, draws_for
from vmt.data.augment.cropping import Cropper, random_box
from vmt.data.augment.randaugment import OPERATIONS
from vmt.data.decoded import Decoded
from vmt.data.inputs.images import Images
from vmt.data.io.jpeg import whole
from vmt.data.strings import Strings

HEIGHT, WIDTH = 48, 64
WARP = {"interpolation": InterpolationMode.BILINEAR, "fill": 128}


def affine(image, shear=(0, 0), shift=(0, 0)):
    return reference.affine(image, 0, list(shift), 1, [np.degrees(np.arctan(each)) for each in shear], **WARP)


REFERENCES = {
    "autocontrast": lambda image, level: reference.autocontrast(image),
    "equalize": lambda image, level: reference.equalize(image),
    "invert": lambda image, level: reference.invert(image),
    "posterize": lambda image, level: reference.posterize(image, 4 - int(4 * abs(level))),
    "solarize": lambda image, level: reference.solarize(image, 256 - int(256 * abs(level))),
    "solarize_add": lambda image, level: torch.where(image < 128, image + int(110 * abs(level)), image),
    "saturation": lambda image, level: reference.adjust_saturation(image, 1 + 0.9 * level),
    "contrast": lambda image, level: reference.adjust_contrast(image, 1 + 0.9 * level),
    "brightness": lambda image, level: reference.adjust_brightness(image, 1 + 0.9 * level),
    "sharpness": lambda image, level: reference.adjust_sharpness(image, 1 + 0.9 * level),
    "rotate": lambda image, level: reference.rotate(image, 30 * level, **WARP),
    "shear_x": lambda image, level: affine(image, shear=(0.3 * level, 0)),
    "shear_y": lambda image, level: affine(image, shear=(0, 0.3 * level)),
    "translate_x": lambda image, level: affine(image, shift=(0.45 * level * WIDTH, 0)),
    "translate_y": lambda image, level: affine(image, shift=(0, 0.45 * level * HEIGHT)),
}


def pictures(size=(WIDTH, HEIGHT)):
    """(4, height, width, 3): two photos, a dull one, and one of a single colour."""
    first, second = (np.array(each.resize(size)) for each in photos())
    return torch.from_numpy(np.stack([first, second, first // 3 + 60, np.full_like(first, 77)]))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_equals_torchvisions(name):
    images, levels = pictures().permute(0, 3, 1, 2).contiguous(), torch.tensor([0.625, -1.0, -0.3125, 0.9375])
    expected = torch.stack([REFERENCES[name](*each) for each in zip(images, levels.tolist(), strict=True)])
    gaps = (OPERATIONS[name](images.clone(), levels).int() - expected.int()).abs()
    assert (expected != images).any()
    if name.startswith(("rotate", "shear", "translate")):  # torchvision darkens the pixels on the fill's border
        assert (gaps > 1).float().mean() < 0.06
    else:
        assert gaps.max() <= 1


def test_a_pictures_changes_do_not_depend_on_its_batch():
    settings = Augmentation(vertical_flip=True, transpose=True, zoom_out=0.2, randaugment=9, erase=0.5)
    pixels, draws = pictures((32, 32)).repeat(16, 1, 1, 1), draws_for(range(64))
    together = augment(pixels, draws, settings)
    alone = torch.cat([augment(pixels[row, None], draws[row, None], settings) for row in range(64)])
    assert torch.equal(together, alone)
    assert len(together[::4].unique(dim=0)) == 16
    assert torch.equal(pixels[:4], pictures((32, 32)))


def test_the_flips_give_all_eight_symmetries_and_the_plain_share_none():
    settings = Augmentation(vertical_flip=True, transpose=True)
    pixels = pictures((16, 16))[:1].expand(400, -1, -1, -1)
    found, counts = augment(pixels, draws_for(range(400)), settings).unique(dim=0, return_counts=True)
    turns = [each.rot90(turn) for each in (pixels[0], pixels[0].flip(0)) for turn in range(4)]
    assert torch.equal(found, torch.stack(turns).unique(dim=0))
    assert counts.min() > 30
    zooming = Augmentation(vertical_flip=True, zoom_out=0.3)
    assert torch.equal(augment(pixels, draws_for(range(400), plain=True), zooming), pixels)


def test_zooming_out_hides_no_corner():
    pixels = torch.zeros(200, 32, 32, 3, dtype=torch.uint8)
    pixels[:, :2, :2, 0] = pixels[:, -2:, -2:, 1] = pixels[:, :2, -2:, 2] = 255
    changed = augment(pixels, draws_for(range(200)), Augmentation(flip=False, zoom_out=0.3))
    assert changed.amax((1, 2)).min() > 200
    assert len(changed.unique(dim=0)) > 190


def test_erasing_covers_a_rectangle_of_the_stated_size():
    pixels = torch.zeros(300, 40, 40, 3, dtype=torch.uint8)
    erased = augment(pixels, draws_for(range(300)), Augmentation(erase=0.25)).bool().any(3)
    areas, hit = erased.sum((1, 2)), erased.any((1, 2))
    assert 50 < hit.sum() < 100
    assert torch.equal(areas, erased.any(1).sum(1) * erased.any(2).sum(1))
    assert 0.02 <= areas[hit].min() / 1600 < areas.max() / 1600 < 0.38


def test_a_random_box_lies_inside_its_picture():
    draws = random.Random(0)
    for _ in range(2000):
        height, width = draws.randint(1, 300), draws.randint(1, 300)
        rows, columns = random_box(height, width, draws.choice((1, width / height)), draws.uniform(0.01, 1), draws)
        assert 0 <= rows.start < rows.stop <= height
        assert 0 <= columns.start < columns.stop <= width


@pytest.mark.parametrize("size", [(900, 150), (40, 64), (1500, 1100)])
def test_with_no_crop_training_gets_the_pixels_that_prediction_gets(tmp_path, size):
    photos()[0].resize(size).save(path := str(tmp_path / "a.jpg"))
    spec = ImageInput((96, 96), (110, 110)).squeezed()
    trained = Cropper(Strings([path]), spec, Augmentation(crop_scale=1))(0, (96, 96), seed=0)
    assert np.abs(trained.numpy().astype(int) - np.array(Images(spec).read(path, quick=True))).mean() < 1


def decode(path, cut=whole):
    pixels = np.array(vmt.read_image(path))
    return pixels[cut(*pixels.shape[:2])]


def fill(kept):
    for index in range(len(kept.paths)):
        kept.part(index, whole)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_what_a_worker_decodes_is_kept_for_all(tmp_path, start):
    paths = Strings(map(str, sorted(write_classes(tmp_path, red=12).rglob("*.png"))))
    expected, kept = list(map(decode, paths)), Decoded(paths, decode)
    worker = multiprocessing.get_context(start).Process(target=fill, args=(kept,))
    worker.start()
    worker.join()
    for path in paths:
        os.remove(path)
    cut = slice(3, 9), slice(2, 5)
    assert all(np.array_equal(kept.part(index, lambda *_: cut), each[cut]) for index, each in enumerate(expected))
    assert not pickle.loads(pickle.dumps(kept)).keeps


def test_what_does_not_fit_is_decoded_again(tmp_path, monkeypatch):
    paths = Strings(map(str, sorted(write_classes(tmp_path, red=20).rglob("*.png"))))
    Image.new("RGB", (400, 400), "blue").save(paths[1])  # beyond its slot, and not among those sampled
    kept = Decoded(paths, decode)
    assert all(np.array_equal(kept.part(index, whole), decode(paths[index])) for index in (2, 1, 1, 2))
    monkeypatch.setattr(decoded, "_room", lambda: 1000)
    assert kept.keeps
    assert not Decoded(paths, decode).keeps
