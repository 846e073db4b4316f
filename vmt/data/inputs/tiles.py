"""A picture as tiles, followed by the whole of it, for a model that reads fine detail."""

import math

from PIL import Image

from vmt.base.card import ImageInput

TileGrid = tuple[int, int]
"""Rows and columns of tiles. It is (0, 0) if there is only the whole picture."""


def cut_tiles(image: Image.Image, spec: ImageInput) -> tuple[list[Image.Image], TileGrid]:
    """The picture is scaled as often, and rounded in the same way, as when the model was trained."""
    resample, side = Image.Resampling[spec.interpolation.upper()], spec.size[0]
    if spec.scaled_side:
        image = image.resize(_with_longer_side(image.size, spec.scaled_side, 2), resample)
    if not spec.tiled or max(image.size) <= side:
        return [image.resize(spec.size[::-1], resample)], (0, 0)
    image = image.resize(_with_longer_side(image.size, math.ceil(max(image.size) / side) * side, side), resample)
    tops, lefts = range(0, image.height, side), range(0, image.width, side)
    tiles = [image.crop((left, top, left + side, top + side)) for top in tops for left in lefts]
    return [*tiles, image.resize((side, side), resample)], (len(tops), len(lefts))


def _with_longer_side(size: tuple[int, int], length: int, multiple: int) -> tuple[int, int]:
    """The shorter side is rounded up to a multiple."""
    aspect = size[0] / size[1]
    shorter = max(math.ceil(int(length / aspect if aspect >= 1 else length * aspect) / multiple), 1) * multiple
    return (length, shorter) if aspect >= 1 else (shorter, length)
