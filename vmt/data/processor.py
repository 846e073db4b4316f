"""A model's own preprocessing, as its card states it."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vmt.base.card import Card, ImageInput, TextInput
from vmt.base.errors import UnreadableFile, VmtError
from vmt.data.io.images import Picture, Pictures, each_picture, read_image
from vmt.data.text import Sequences, Tokenizer, encode_all

Box = tuple[float, float, float, float]


class Processor:
    def __init__(self, card: Card, tokenizer: Tokenizer | None = None) -> None:
        self.card, self.tokenizer = card, tokenizer

    @property
    def text(self) -> TextInput:
        if self.card.text is None:
            raise VmtError("this model does not take text")
        return self.card.text

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise VmtError("this model has no tokenizer, so it does not take text")
        return self.tokenizer

    def texts(self, texts: str | Iterable[str]) -> Tensor:
        """Text to ids, (batch, tokens), padded on the right. Overlong text is cut, and that is logged."""
        sequences = self.encode([texts] if isinstance(texts, str) else texts)
        return self.pad(sequences, torch.arange(len(sequences)))

    def encode(self, texts: Iterable[str]) -> Sequences:
        return encode_all(texts, self.require_tokenizer(), self.text.clean, self.text.length)

    def pad(self, sequences: Sequences, indices: Tensor) -> Tensor:
        spec = self.text
        return sequences.padded(indices, spec.pad_id, spec.length if spec.padding == "full" else None)

    @property
    def image(self) -> ImageInput:
        if self.card.image is None:
            raise VmtError("this model does not take pictures")
        return self.card.image

    def images(self, pictures: Pictures) -> Tensor:
        """Pictures to (batch, 3, height, width), pixel for pixel as the model's authors did it.

        Pictures that keep their own shapes are padded with zeros below and to the right.
        """
        images = [self.read(picture) for picture in each_picture(pictures)]
        if len({image.size for image in images}) < 2:
            return self.normalize(self.stack(images))
        width, height = map(max, zip(*(image.size for image in images), strict=True))
        each = (F.pad(self.normalize(self.stack([it])), (0, width - it.width, 0, height - it.height)) for it in images)
        return torch.cat(list(each))

    def try_to_read(self, picture: Picture, quick: bool) -> Image.Image | UnreadableFile:
        try:
            return self.read(picture, quick)
        except UnreadableFile as error:
            return error.with_traceback(None)

    def read(self, picture: Picture, quick: bool = False) -> Image.Image:
        """One picture at the model's size. `quick` decodes large JPEGs at a smaller scale."""
        spec = self.image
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

    def seen_box(self, size: tuple[int, int]) -> Box:
        """The part of a picture of this width and height that the model sees."""
        scaled, (left, top, right, bottom) = self._geometry(size)
        x, y = size[0] / scaled[0], size[1] / scaled[1]
        return left * x, top * y, min(right * x, size[0]), min(bottom * y, size[1])

    def stack(self, images: list[Image.Image]) -> Tensor:
        """Pictures of one size to (batch, height, width, 3) in bytes."""
        if not images:
            return torch.empty(0, *self.image.size, 3, dtype=torch.uint8)
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def normalize(self, stacked: Tensor) -> Tensor:
        """(batch, height, width, 3) in bytes to the model's input, on the same device."""
        mean, std = torch.tensor((self.image.mean, self.image.std)).to(stacked.device, non_blocking=True)
        planes = stacked.permute(0, 3, 1, 2).contiguous().float()
        return planes.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])

    def _geometry(self, size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The width and height to scale to, and the box to crop from that."""
        spec = self.image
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
