"""From grey of more than 8 bits to 8.

Files seldom state which value is white. Where they don't, one of a few usual scales is taken if the values fit it,
which keeps the pictures of a data set comparable. Only values that fit none are stretched.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

_SAMPLE_SIZE = 1 << 16
_NO_DATA = 1e30  # maps mark their holes with the largest floats
_GDAL_NO_DATA, _SIGNED = 42113, (2,)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or getattr(image, "tag_v2", {}).get(Tag.SampleFormat) == _SIGNED


def to_8_bits(image: Image.Image, boxes: list[tuple[int, int, int, int]]) -> Iterator[Image.Image]:
    """These parts of the picture in mode L or LA, on the scale of the whole."""
    tags, key = getattr(image, "tag_v2", {}), image.info.get("transparency")
    bits = 12 if tags.get(Tag.BitsPerSample) == (12,) else image.info.get("bits")
    hole = float(tags[_GDAL_NO_DATA]) if _GDAL_NO_DATA in tags else key
    # Pillow holds a TIFF's signed bytes and unsigned 32 bits with the other sign.
    unsigned = tags and image.mode == "I" and tags.get(Tag.SampleFormat) != _SIGNED
    dtype = np.int8 if image.mode == "L" else np.uint32 if unsigned else None
    parts = (np.asarray(image.crop(box), dtype) for box in boxes)
    sample = np.concatenate([sample_of(values[(np.abs(values) < _NO_DATA) & (values != hole)]) for values in parts])
    low, high = (0, 2**bits - 1) if isinstance(bits, int) else limits_of(sample)
    for box in boxes:
        values = np.asarray(image.crop(box), dtype)
        grey = to_bytes(values, low, high)
        grey = 255 - grey if tags.get(Tag.PhotometricInterpretation) == 0 else grey
        yield Image.fromarray(np.dstack([grey, (values != key) * np.uint8(255)]) if isinstance(key, int) else grey)


def sample_of(values: np.ndarray) -> np.ndarray:
    """Evenly spread values, with the lowest and the highest."""
    if values.size <= _SAMPLE_SIZE:
        return values.ravel()
    step = values.size // _SAMPLE_SIZE | 1  # odd, so as not to stay in one column
    return np.concatenate([values.flat[::step], [values.min(), values.max()]])


def limits_of(sample: np.ndarray) -> tuple[float, float]:
    """The values of black and white."""
    if not sample.size:
        return 0, 255
    low, high = float(sample.min()), float(sample.max())
    if sample.dtype.kind != "f" and low >= 0 and high <= 0xFFFF:
        return 0, 2 ** _bits(sample) - 1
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


def _bits(sample: np.ndarray) -> int:
    """How many bits a sensor filled, of the 16 that store them."""
    high, step = int(sample.max()), int(np.gcd.reduce(sample))
    # 8 bits that were widened to 16 are on the full scale, however dark the picture is.
    if step % 257 == 0 or (step == 256 and len(np.unique(sample)) > 8):
        return 16
    if high == 1 and sample.min() == 0:  # a mask
        return 1
    return next((bits for bits in (8, 10, 12, 14) if high < 2**bits), 16)
