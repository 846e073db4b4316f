"""The device's part of augmentation, which is the same code on a CPU and on a GPU.

Each picture's random numbers stay on the host, so choosing the pictures for an operation never waits for the device.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from vmt.base.transfers import upload
from vmt.data.augment import Augmentation
from vmt.data.augment.randaugment import OPERATIONS, resampled

DRAWS = 21
FLIPS: dict[str, Callable[[Tensor], Tensor]] = {
    "flip": lambda images: images.flip(3),
    "vertical_flip": lambda images: images.flip(2),
    "transpose": lambda images: images.mT if images.shape[2] == images.shape[3] else images,
}
"""By the name of the setting that turns each on."""
_CPU_ROWS = 4  # what an operation makes of these stays in the cache


def draws_for(seeds: Iterable[int], plain: bool = False) -> Tensor:
    """(pictures, DRAWS), uniform between 0 and 1, but that `plain` rules out flips and zooming.

    A hash costs less than seeding a generator for each picture.
    """
    bits = b"".join(hashlib.blake2b(seed.to_bytes(8), digest_size=2 * DRAWS).digest() for seed in seeds)
    draws = torch.from_numpy((np.frombuffer(bits, "<u2").astype(np.float32) + 0.5) / 2**16).view(-1, DRAWS)
    if plain:
        draws[:, : len(FLIPS) + 1] = 1
    return draws


def augment(pixels: Tensor, draws: Tensor, settings: Augmentation) -> Tensor:
    """(batch, height, width, 3) in bytes to the same. A picture's result depends on its own draws alone."""
    images, device = pixels.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format), pixels.device
    flips, zooming, choices, spreads, signs, erasing = draws.split((3, 5, 2, 2, 2, 7), 1)

    def apply(operation: Callable[..., Tensor], chosen: Tensor, *values: Tensor) -> None:
        rows = chosen.nonzero()[:, 0]
        for part in rows.split(_CPU_ROWS if device.type == "cpu" else len(rows)) if len(rows) else ():
            where, *given = (upload(each, device) for each in (part, *(it[part] for it in values)))
            images[where] = operation(images.index_select(0, where), *given)

    for (name, flip), coins in zip(FLIPS.items(), flips.T, strict=True):
        if getattr(settings, name):
            apply(flip, coins < 0.5)
    if settings.zoom_out:
        apply(_zoomed_out, zooming[:, 0] < 1, settings.zoom_out * zooming[:, 1:3], zooming[:, 3:])
    if settings.randaugment:
        levels = (settings.randaugment + 0.5 * torch.special.ndtri(spreads)).clamp(0, 10) / 10 * (signs - 0.5).sign()
        numbers = (choices * 2 * len(OPERATIONS)).long()  # half of them name no operation
        for turn in range(2):
            for number, operation in enumerate(OPERATIONS.values()):
                apply(operation, numbers[:, turn] == number, levels[:, turn])
    apply(_erased, erasing[:, 0] < settings.erase, erasing[:, 1:])
    return images.permute(0, 2, 3, 1)


def _zoomed_out(images: Tensor, margins: Tensor, places: Tensor) -> Tensor:
    """Each picture lies whole in a frame that is wider by `margins`, and its mirror images fill the rest."""
    matrix = torch.cat(((1 + margins).diag_embed(), (margins * (2 * places - 1))[..., None]), 2)
    return resampled(images.float(), matrix, "reflection").add_(0.5).byte()


def _erased(images: Tensor, draws: Tensor) -> Tensor:
    """Random erasing (Zhong et al. 2020): noise over 2 to 33 % of each picture, at most 3.3 times as long as wide."""
    height, width = images.shape[2:]
    area, aspect, top, left, step, start = draws.T[..., None, None, None]
    area, aspect = height * width * (0.02 + area * (1 / 3 - 0.02)), 3.3 ** (2 * aspect - 1)

    def inside(side: int, extent: Tensor, place: Tensor) -> Tensor:
        extent = extent.sqrt().ceil().clamp(max=side)
        offsets = torch.arange(side, device=images.device) - (place * (side - extent + 1)).floor()
        return (offsets >= 0) & (offsets < extent)

    box = inside(height, area / aspect, top).mT & inside(width, area * aspect, left)
    noise = _noise(images.shape[1:], images.device) * ((256 * step).byte() | 1) + (256 * start).byte()  # it wraps
    return noise.where(box, images)


@lru_cache(maxsize=1)
def _noise(shape: torch.Size, device: torch.device) -> Tensor:
    return upload(torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)), device)
