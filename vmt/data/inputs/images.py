"""Pictures as a kind of input: resized, cropped and normalized as a model's card states."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vmt.base.card import ImageInput
from vmt.base.files import PathLike
from vmt.base.transfers import constant
from vmt.data.inputs.kind import InputKind
from vmt.data.io.images import Picture, Pictures, each_picture, name_of, read_image
from vmt.data.io.walk import SUFFIXES, walk

Box = tuple[float, float, float, float]


class Images(InputKind):
    name, suffixes, key = "image", SUFFIXES, "pixels"

    def __init__(self, spec: ImageInput) -> None:
        self.spec, self.resample = spec, Image.Resampling[spec.interpolation.upper()]

    def files_in(self, folder: PathLike) -> Iterator[str]:
        return walk(folder)

    def each(self, given: Pictures) -> Iterable[Picture]:
        return each_picture(given)

    def name_of(self, item: Picture) -> str:
        return name_of(item)

    def read(self, picture: Picture, quick: bool = False) -> Image.Image:
        """One picture at the model's size. `quick` decodes large JPEGs at a smaller scale."""
        spec = self.spec
        # A margin over the target size leaves the last step, and its look, to the model's own filter.
        image = read_image(picture, at_least=max(spec.resize) * 3 // 2 if quick else None)
        if spec.patches:
            return image.resize(_in_patches(image.info.get("whole_size", image.size), *spec.patches), self.resample)
        resample = self.resample
        scaled, crop = self._geometry(image.size)
        if spec.longest:
            image.info.setdefault("whole_size", image.size)
            return image.resize(scaled, resample)
        if spec.fill or min(crop) < 0:
            canvas = Image.new("RGB", spec.size[::-1], spec.fill or 0)
            canvas.paste(image.resize(scaled, resample), (-crop[0], -crop[1]))
            return canvas
        # Scaling only what is kept rounds differently, so it is for pictures that have changed anyway, and for strips.
        if "whole_size" in image.info or max(scaled) > 8 * min(scaled):
            return image.resize(spec.size[::-1], resample, self.seen_box(image.size))
        return image.resize(scaled, resample).crop(crop)

    def seen(self, picture: Picture) -> Image.Image:
        """For a report: the model's input or, if the picture can no longer be read, a grey square."""
        image = self.try_to_read(picture, quick=True)
        return image if isinstance(image, Image.Image) else Image.new("RGB", self.spec.size[::-1], "lightgrey")

    def seen_box(self, size: tuple[int, int]) -> Box:
        """The part of a picture of this width and height that the model sees."""
        scaled, (left, top, right, bottom) = self._geometry(size)
        x, y = size[0] / scaled[0], size[1] / scaled[1]
        return max(left * x, 0), max(top * y, 0), min(right * x, size[0]), min(bottom * y, size[1])

    def stack(self, images: list[Image.Image]) -> Tensor:
        """To (batch, height, width, 3) in bytes. If sizes differ, a fourth channel is 0 where they are padded."""
        if not images:
            return torch.empty(0, *self.spec.size, 3, dtype=torch.uint8)
        if len(sizes := {image.size for image in images}) > 1:
            width, height = map(max, zip(*sizes, strict=True))
            images = [image.convert("RGBA").crop((0, 0, width, height)) for image in images]
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def normalize(self, stacked: Tensor) -> Tensor:
        """(batch, height, width, 3) in bytes to the model's input, on the same device."""
        mean, std = constant((self.spec.mean, self.spec.std), stacked.device)
        planes = stacked[..., :3].permute(0, 3, 1, 2).contiguous().float()
        planes = planes.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])
        return planes if stacked.shape[3] == 3 else planes.mul_(stacked[:, None, :, :, 3] > 0)

    def _geometry(self, size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The width and height to scale to, and the box to crop from that."""
        spec = self.spec
        if spec.longest:
            scale = min(Fraction(spec.size[0], min(size)), Fraction(spec.longest, max(size)))
            width, height = (max(round(side * scale) if side == min(size) else int(side * scale), 1) for side in size)
            return (width, height), (0, 0, width, height)
        height, width = spec.resize
        if spec.fill or (spec.keep_aspect and spec.rounds_scale):
            shrink = (max if spec.fill else min)(size[0] / width, size[1] / height)
            width, height = (max(round(side / shrink), 1) for side in size)
        elif spec.keep_aspect and size[0] * height > size[1] * width:
            width = size[0] * height // size[1]
        elif spec.keep_aspect:
            height = size[1] * width // size[0]
        half = round if spec.crop_rounding == "even" else math.floor
        margins = width - spec.size[1], height - spec.size[0]
        left, top = (int(each / 2) if each < 0 and half is round else half(each / 2) for each in margins)
        return (width, height), (left, top, left + spec.size[1], top + spec.size[0])


def _in_patches(size: tuple[int, int], patch: int, most: int) -> tuple[int, int]:
    """The largest width and height of about this shape that have at most so many patches, each side rounded up."""

    def counts(scale: float) -> list[int]:
        return [max(math.ceil(side * scale / patch), 1) for side in size]

    fits, too_large = 1e-6, 100.0
    while too_large - fits >= 1e-5:  # the published search, whose tolerance decides close cases
        middle = (fits + too_large) / 2
        fits, too_large = (middle, too_large) if math.prod(counts(middle)) <= most else (fits, middle)
    across, down = counts(fits)
    return across * patch, down * patch
