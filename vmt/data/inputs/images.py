"""Pictures as a kind of input: resized, cropped and normalized as a model's card states."""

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
        self.spec = spec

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
        resample = Image.Resampling[spec.interpolation.upper()]
        scaled, crop = self._geometry(image.size)
        if spec.longest:
            image.info.setdefault("whole_size", image.size)
            return image.resize(scaled, resample)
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
        return left * x, top * y, min(right * x, size[0]), min(bottom * y, size[1])

    def stack(self, images: list[Image.Image]) -> Tensor:
        """Pictures of one size to (batch, height, width, 3) in bytes."""
        if not images:
            return torch.empty(0, *self.spec.size, 3, dtype=torch.uint8)
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def normalize(self, stacked: Tensor) -> Tensor:
        """(batch, height, width, 3) in bytes to the model's input, on the same device."""
        mean, std = constant((self.spec.mean, self.spec.std), stacked.device)
        planes = stacked.permute(0, 3, 1, 2).contiguous().float()
        return planes.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])

    def _geometry(self, size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The width and height to scale to, and the box to crop from that."""
        spec = self.spec
        if spec.longest:
            scale = min(Fraction(spec.size[0], min(size)), Fraction(spec.longest, max(size)))
            width, height = (max(round(side * scale) if side == min(size) else int(side * scale), 1) for side in size)
            return (width, height), (0, 0, width, height)
        height, width = spec.resize
        if spec.keep_aspect and size[0] * height > size[1] * width:
            width = size[0] * height // size[1]
        elif spec.keep_aspect:
            height = size[1] * width // size[0]
        half = round if spec.crop_rounding == "even" else int
        left, top = half((width - spec.size[1]) / 2), half((height - spec.size[0]) / 2)
        return (width, height), (left, top, left + spec.size[1], top + spec.size[0])
