"""NumPy arrays and torch tensors as pictures."""

import sys
from typing import Any, Protocol, TypeGuard

import numpy as np
from PIL import Image

from vmt.base.errors import WrongType
from vmt.data.io.grey import fits, limits_of, sample_of, to_bytes


class Tensor(Protocol):
    """torch's, which is not imported here: `vmt check` runs without it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def detach(self) -> Any: ...


def is_array(value: object) -> TypeGuard[np.ndarray | Tensor]:
    return isinstance(value, (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray)))


def channel_axis(array: np.ndarray | Tensor) -> int | None:
    """None for grey without one. Each library's own layout comes first."""
    shape = tuple(array.shape)
    if len(shape) == 2 and all(shape):
        return None
    for axis in (2, 0) if isinstance(array, np.ndarray) else (0, 2):
        if len(shape) == 3 and all(shape) and shape[axis] in (1, 3, 4):
            return axis
    raise WrongType(
        f"the shape {shape} is not one picture's: give an array as (height, width, channels) or a tensor as "
        "(channels, height, width), with 1, 3 or 4 channels, or grey as (height, width)"
    )


def from_array(array: Any) -> Image.Image:
    """In mode L, RGB or RGBA."""
    axis = channel_axis(array)
    if not isinstance(array, np.ndarray):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)  # NumPy has no bf16
    values = _to_bytes(array[..., None] if axis is None else np.moveaxis(array, axis, 2))
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def _to_bytes(values: np.ndarray) -> np.ndarray:
    kind = values.dtype.kind
    if kind not in "buif":
        raise WrongType(f"an array of {values.dtype} is not a picture")
    if kind == "b" or values.dtype == np.uint8:
        return values * np.uint8(255) if kind == "b" else values
    if kind == "u" and values.itemsize == 2:  # on the scale of a 16-bit file; alpha is always on the full one
        colour, alpha = values[..., :3], values[..., 3:] >> 8
        return np.dstack([to_bytes(colour, *limits_of(sample_of(colour))), alpha.astype(np.uint8)])
    sample = sample_of(values)
    low, high = float(sample.min()), float(sample.max())
    if not np.isfinite([low, high]).all():
        raise WrongType("an array with NaN or infinite values is not a picture")
    if kind == "f" and fits(sample, 0, 1):
        return to_bytes(values, 0, 1)
    # Normalized values reach about 3, and may all be positive; so small ones count only if they are whole.
    whole = low >= 0 and high <= 255 and (sample == sample.round()).all()
    if whole or (kind == "f" and high > 16 and fits(sample, 0, 255)):
        return to_bytes(values, 0, 255)
    raise WrongType(f"values from {low:.4g} to {high:.4g} are not pixels: give 0 to 255 or 0.0 to 1.0, not normalized")
