"""Random changes to training pictures."""

import io
import math
import os
import random
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vmt.base.errors import VmtError
from vmt.base.ranges import Share
from vmt.data.inputs.images import Box
from vmt.data.io.images import read_image
from vmt.data.io.text import read_text


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    crop_scale: Share = 0.08
    """The smallest share of a picture's area that a random crop keeps."""
    flip: bool = True
    """Mirror half of the pictures. Turn it off where left and right matter, as in text."""
    randaugment: float = 0.0
    """RandAugment's magnitude, up to 10, for two operations a picture. 0 is off."""
    erase: float = 0.0
    """The chance that a random rectangle is filled with noise."""
    albumentations: Path | None = None
    """A pipeline saved by albumentations (JSON or YAML), applied before the crop."""


class Augmenter:
    """Reads and changes a picture. The result depends on its path, the size and the seed alone."""

    def __init__(self, settings: Augmentation) -> None:
        self.settings = settings
        self._pipeline = load_pipeline(settings.albumentations) if settings.albumentations else None
        self._randaugment = None
        if settings.randaugment:
            from timm.data.auto_augment import rand_augment_transform

            policy = f"rand-n2-m{round(settings.randaugment)}-mstd0.5-inc1"
            self._randaugment = rand_augment_transform(policy, {"interpolation": Image.Resampling.BILINEAR})

    def __call__(self, path: str, size: tuple[int, int], seed: int) -> Image.Image:
        """`size` is height and width."""
        settings, draws = self.settings, random.Random(seed)
        # A user's pipeline may count in the pixels of the whole picture.
        image = read_image(path, None if self._pipeline else math.ceil(max(size) / settings.crop_scale**0.5))
        if self._pipeline:
            image = self._apply_pipeline(image, draws.getrandbits(32))
        box = random_box(image.size, size[1] / size[0], settings.crop_scale, draws)
        image = image.resize(size[::-1], Image.Resampling.BILINEAR, box)
        if settings.flip and draws.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if self._randaugment:
            random.seed(draws.getrandbits(32))  # timm draws from both global generators
            np.random.seed(draws.getrandbits(32))
            image = self._randaugment(image)
        if draws.random() < settings.erase:
            _erase(image, draws)
        return image

    def _apply_pipeline(self, image: Image.Image, seed: int) -> Image.Image:
        assert self._pipeline
        self._pipeline.set_random_seed(seed)  # left alone, every worker would repeat the same draws
        try:
            pixels = self._pipeline(image=np.array(image))["image"]
        except Exception as error:
            raise VmtError(f"{self.settings.albumentations} failed on a picture of {image.size}: {error}") from None
        if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8:
            raise VmtError(f"{self.settings.albumentations} must give 8-bit pictures: remove Normalize and ToTensor")
        return Image.fromarray(pixels).convert("RGB")


def random_box(size: tuple[int, int], aspect: float, smallest: float, draws: random.Random) -> Box:
    """A box in a picture of this width and height, stretched by at most 4:3 from the wanted aspect."""
    area = size[0] * size[1] * draws.uniform(smallest, 1)
    aspect *= (4 / 3) ** draws.uniform(-1, 1)
    width, height = (area * aspect) ** 0.5, (area / aspect) ** 0.5
    shrink = min(1, size[0] / width, size[1] / height)
    width, height = min(width * shrink, size[0]), min(height * shrink, size[1])
    left, top = draws.uniform(0, size[0] - width), draws.uniform(0, size[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def _erase(image: Image.Image, draws: random.Random) -> None:
    area, aspect = image.width * image.height * draws.uniform(0.02, 1 / 3), 3.3 ** draws.uniform(-1, 1)
    width = min(math.ceil((area * aspect) ** 0.5), image.width)
    height = min(math.ceil((area / aspect) ** 0.5), image.height)
    noise = Image.frombytes("RGB", (width, height), draws.randbytes(3 * width * height))
    image.paste(noise, (draws.randint(0, image.width - width), draws.randint(0, image.height - height)))


def albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls home
    return import_module("albumentations")


def load_pipeline(path: Path) -> Any:
    file: Any = io.StringIO(read_text(path))
    try:
        pipeline = albumentations().load(file, data_format="json" if path.suffix.lower() == ".json" else "yaml")
    except Exception as error:
        raise VmtError(f"{path} is not a pipeline saved by albumentations: {error!r}") from None
    return albumentations().Compose([pipeline])
