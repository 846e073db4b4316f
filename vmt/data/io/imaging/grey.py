"""From grey of more than 8 bits to 8.

Files seldom state which value is white. Where they don't, one of a few usual scales is taken if the values fit it,
which keeps the pictures of a data set comparable. Only values that fit none are stretched.
"""

from collections.abc import Callable

import numpy as np

from vmt.data.io.imaging.pillow import Image
from vmt.data.io.imaging.stored import Depth, strips

_SAMPLE_SIZE = 1 << 16
_NO_DATA = 1e30  # maps mark their holes with the largest floats


def is_deep(image: Image.Image, depth: Depth) -> bool:
    return image.mode.startswith(("I", "F")) or depth.unpack is not None


def to_8_bits(image: Image.Image, depth: Depth) -> Callable[[Image.Image], Image.Image]:
    """A function from a strip of this picture to mode L or LA, on the scale of the whole."""
    key = image.info.get("transparency")

    def split(strip: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
        values = depth.unpack(np.asarray(strip)) if depth.unpack else np.asarray(strip)
        if values.ndim == 3:
            return values[..., 0], (values[..., 1] >> 8).astype(np.uint8)
        return values, (values != key) * np.uint8(255) if isinstance(key, int) else None

    samples = []
    for values, alpha in map(split, strips(image)):
        if values.dtype.kind == "f":
            values = values[np.abs(values) < _NO_DATA]  # nor NaN
        elif alpha is not None:
            values = values[alpha > 0]
        if depth.no_data is not None:
            values = values[values != depth.no_data]
        samples.append(sample_of(values))
    low, high = limits_of(np.concatenate(samples), depth)

    def convert(strip: Image.Image) -> Image.Image:
        values, alpha = split(strip)
        grey = to_bytes(values, low, high)
        grey = 255 - grey if depth.white_is_zero else grey
        return Image.fromarray(grey if alpha is None else np.dstack([grey, alpha]))

    return convert


def sample_of(values: np.ndarray) -> np.ndarray:
    """Evenly spread values, with the lowest and the highest."""
    if values.size <= _SAMPLE_SIZE:
        return values.ravel()
    step = values.size // _SAMPLE_SIZE | 1  # odd, so as not to stay in one column
    return np.concatenate([values.flat[::step], [values.min(), values.max()]])


def limits_of(sample: np.ndarray, depth: Depth) -> tuple[float, float]:
    """The values of black and white."""
    if not sample.size:
        return 0, 255
    low, high = float(sample.min()), float(sample.max())
    # Editors change pixels and leave the tags, so limits count only if they hold the values.
    if depth.limits and fits(sample, *depth.limits):
        return depth.limits
    if sample.dtype.kind != "f" and low >= 0 and high <= 0xFFFF:
        return 0, 2 ** _bits(sample, depth.significant_bits) - 1
    inner_low, inner_high = np.quantile(sample.astype(float), (0.001, 0.999))
    if 0 < inner_high - inner_low < (high - low) / 16:  # a few outliers would leave all else one shade
        low, high = float(inner_low), float(inner_high)
        sample = sample.clip(low, high) if sample.dtype.kind == "f" else sample
    for white in (1, 255) if sample.dtype.kind == "f" else ():
        if fits(sample, 0, white) and (high > white / 16 or low == high):
            return 0, white
    return (low, high) if low < high else (low - abs(low), high + abs(high))


def fits(sample: np.ndarray, low: float, high: float) -> bool:
    """Whether the values lie between these, but for the overshoot that resampling leaves at edges."""
    values = sample.astype(float)
    beyond = np.abs(values - values.clip(low, high)) / (high - low)
    return bool(beyond.max() <= 0.3 and beyond.mean() <= 0.01)


def to_bytes(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """NaN becomes 0. Integers fall into 256 equal bins, so 16 bits keep their high byte."""
    if values.dtype.kind == "f":
        scaled = np.nan_to_num((values.astype(float) - low) * (255 / (high - low)) + 0.5, copy=False)
    else:
        scaled = (values - float(low)) * (256 / (high - low + 1 if high - low >= 255 else high - low))
    return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def _bits(sample: np.ndarray, significant: int | None) -> int:
    """How many bits a sensor filled, of the 16 that store them."""
    high, step = int(sample.max()), int(np.gcd.reduce(sample))
    # 8 bits that were widened to 16 are on the full scale, however dark the picture is.
    if step % 257 == 0 or (step == 256 and len(np.unique(sample)) > 8):
        return 16
    if significant and 8 <= significant < 16:
        # PNG wants the significant bits at the top, but cameras leave them at the bottom.
        at_top = significant <= 14 and high > 1 and (sample % 2 ** (16 - significant)).max() <= 1
        return 16 if at_top or high >> significant else significant
    if high == 1 and sample.min() == 0:  # a mask
        return 1
    return next((bits for bits in (8, 10, 12, 14) if high < 2**bits), 16)
