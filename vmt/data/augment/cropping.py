"""The workers' part of augmentation: decoding a picture, and cutting a random box from it."""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vmt.base.card import ImageInput
from vmt.data.augment import Augmentation
from vmt.data.augment.pipelines import Pipeline
from vmt.data.decoded import Decoded
from vmt.data.io.images import read_image
from vmt.data.io.jpeg import Cut, plain_jpeg, whole
from vmt.data.strings import Strings


class Cropper:
    """A crop depends on its picture, its size and its seed alone.

    If the model sees whole pictures, squeezed to its input's shape, then crops are squeezed in the same way.
    """

    def __init__(self, paths: Strings, spec: ImageInput, settings: Augmentation) -> None:
        self.spec, self.smallest = spec, settings.crop_scale
        self._pipeline = Pipeline(settings.albumentations) if settings.albumentations else None
        self._useful = math.ceil(max(spec.size) / self.smallest**0.5)
        self.decoded = Decoded(paths, self._decode)

    def __call__(self, index: int, size: tuple[int, int], seed: int) -> Tensor:
        """(height, width, 3) in bytes."""

        def cut(height: int, width: int) -> tuple[slice, slice]:
            if self.smallest == 1 and not self.spec.keep_aspect:
                return whole(height, width)
            aspect = size[1] / size[0] if self.spec.keep_aspect else width / height
            return random_box(height, width, aspect, self.smallest, random.Random(seed))

        if self._pipeline:
            pixels = self._pipeline(self.decoded.part(index, whole), seed % 2**32)
            pixels = pixels[cut(*pixels.shape[:2])]
        else:
            pixels = self.decoded.part(index, cut)
        planes = torch.from_numpy(np.ascontiguousarray(pixels)[None]).permute(0, 3, 1, 2)
        mode = "bicubic" if self.smallest == 1 and self.spec.interpolation != "bilinear" else "bilinear"
        return F.interpolate(planes, size, mode=mode, antialias=True)[0].permute(1, 2, 0)

    def _decode(self, path: str, cut: Cut) -> np.ndarray:
        if (part := plain_jpeg(path, self._stays, cut)) is not None:
            return part
        image = self._read(path)
        pixels = np.frombuffer(bytearray(image.tobytes()), np.uint8).reshape(image.height, image.width, 3)
        return pixels[cut(image.height, image.width)]

    def _stays(self, height: int, width: int) -> bool:
        """Whether `_read` would leave the size as it is."""
        return bool(self._pipeline) or (min if self.spec.keep_aspect else max)(height, width) <= self._useful

    def _read(self, path: str) -> Image.Image:
        """No larger than the smallest crop needs."""
        if self._pipeline:  # it may count in the pixels of the whole picture
            return read_image(path)
        # With no crop, the margin is that of prediction, whose pictures these should look like.
        image = read_image(path, max(self._useful, max(self.spec.size) * 3 // 2))
        shrink = min(self._useful / min(image.size), 1)
        width, height = (
            round(side * shrink) if self.spec.keep_aspect else min(side, self._useful) for side in image.size
        )
        if (width, height) != image.size:
            image = image.resize((width, height), Image.Resampling[self.spec.interpolation.upper()])
        return image


def random_box(height: int, width: int, aspect: float, smallest: float, draws: random.Random) -> tuple[slice, slice]:
    """The rows and columns of a box, stretched by at most 4:3 from the wanted aspect."""
    area = height * width * draws.uniform(smallest, 1)
    aspect *= (4 / 3) ** draws.uniform(-1, 1)
    across, down = (area * aspect) ** 0.5, (area / aspect) ** 0.5
    shrink = min(1, width / across, height / down)
    columns, rows = max(round(across * shrink), 1), max(round(down * shrink), 1)
    left, top = draws.randint(0, width - columns), draws.randint(0, height - rows)
    return slice(top, top + rows), slice(left, left + columns)
