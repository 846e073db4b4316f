"""RandAugment (Cubuk et al. 2020) on batches, with the operations and strengths of timm's `rand-n2-mstd0.5-inc1`.

An operation takes (batch, 3, height, width) in bytes and a level from -1 to 1 for each picture, whose sign is its
direction where it has one.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Operation = Callable[[Tensor, Tensor], Tensor]
_GREY = 128


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _blended(other: Callable[[Tensor], Tensor]) -> Operation:
    """Moves pictures towards `other` of themselves, or away from it."""

    def blend(images: Tensor, level: Tensor) -> Tensor:
        x = images.float()
        return x.lerp_(other(x), _each(-0.9 * level)).clamp_(0, 255).byte()

    return blend


def _luminance(x: Tensor) -> Tensor:
    return (x[:, :1] * 0.299).add_(x[:, 1:2], alpha=0.587).add_(x[:, 2:], alpha=0.114)


def _smoothed(x: Tensor) -> Tensor:
    """Pillow's SMOOTH filter, which leaves the border as it is."""
    rows = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    result = x.clone()
    result[..., 1:-1, 1:-1].mul_(4).add_(rows[..., :-2]).add_(rows[..., 1:-1]).add_(rows[..., 2:]).div_(13)
    return result


def autocontrast(images: Tensor, level: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    flat = low == high
    return (images - low * ~flat).float().mul_(255).div_((high - low).masked_fill(flat, 255)).byte()


def equalize(images: Tensor, level: Tensor) -> Tensor:
    values = images.flatten(2).long()
    counts = values.new_zeros(len(images), 3, 256).scatter_add_(2, values, values.new_ones(()).expand_as(values))
    step = (values.shape[2] - counts.gather(2, images.flatten(2).amax(2, keepdim=True).long())) // 255
    curve = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    curve = curve.where(step > 0, torch.arange(256, device=images.device))
    return curve.byte().gather(2, values).view_as(images)


def posterize(images: Tensor, level: Tensor) -> Tensor:
    lost_bits = 4 + (4 * level.abs()).floor()
    return images & _each(256 - lost_bits.exp2()).byte()


def solarize(images: Tensor, level: Tensor) -> Tensor:
    inverted = (256 * level.abs()).floor()  # how many of the brightest values
    return images ^ (images >= _each(256 - inverted.clamp(min=1)).byte()).byte() * _each(255 * inverted.sign()).byte()


def solarize_add(images: Tensor, level: Tensor) -> Tensor:
    return images + (images < _GREY).byte() * _each(110 * level.abs()).byte()


def resampled(x: Tensor, matrix: Tensor, padding: str) -> Tensor:
    """Through an affine map of (batch, 2, 3). `F.affine_grid` takes longer than the sampling itself."""
    down, across = ((torch.arange(side, device=x.device) * 2 + 1) / side - 1 for side in x.shape[2:])
    by_x, by_y, offset = matrix[:, :, None, None].unbind(-1)
    grid = (by_x * across + offset) + by_y * down[:, None]
    return F.grid_sample(x, grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False)


def _warped(entries: Callable[[Tensor, float], dict[int, Tensor]]) -> Operation:
    """An affine map about the centre. `entries` gives, from the level and the aspect, where it is not the identity."""

    def warp(images: Tensor, level: Tensor) -> Tensor:
        height, width = images.shape[2:]
        matrix = torch.eye(2, 3, device=images.device).flatten().repeat(len(images), 1)
        for place, values in entries(level, width / height).items():
            matrix[:, place] = values
        return resampled(images.float().sub_(_GREY), matrix.view(-1, 2, 3), "zeros").add_(_GREY + 0.5).byte()

    return warp


def _rotation(level: Tensor, aspect: float) -> dict[int, Tensor]:
    angle = level * math.radians(30)
    return {0: angle.cos(), 1: -angle.sin() / aspect, 3: angle.sin() * aspect, 4: angle.cos()}


OPERATIONS: dict[str, Operation] = {
    "autocontrast": autocontrast,
    "equalize": equalize,
    "invert": lambda images, level: ~images,
    "posterize": posterize,
    "solarize": solarize,
    "solarize_add": solarize_add,
    "saturation": _blended(_luminance),
    "contrast": _blended(lambda x: _luminance(x.mean((2, 3), keepdim=True))),
    "brightness": _blended(lambda x: x.new_zeros(())),
    "sharpness": _blended(_smoothed),
    "rotate": _warped(_rotation),
    "shear_x": _warped(lambda level, aspect: {1: 0.3 * level / aspect}),
    "shear_y": _warped(lambda level, aspect: {3: 0.3 * level * aspect}),
    "translate_x": _warped(lambda level, aspect: {2: -0.9 * level}),
    "translate_y": _warped(lambda level, aspect: {5: -0.9 * level}),
}
