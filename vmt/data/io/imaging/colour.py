"""From the colours that a file states, by an ICC profile or by code points, to sRGB."""

import io
from functools import cache, lru_cache

import numpy as np

from vmt.data.io.imaging.pillow import Image, ImageCms
from vmt.data.io.imaging.stored import Cicp

_SRGB = ImageCms.createProfile("sRGB")

# The code points of ITU-T H.273. Primaries are the x and y of red, green and blue.
_BT709 = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_WIDE = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 11: _P3, 12: _P3}
_D65 = (0.3127, 0.3290)
_GAMMA_28, _LINEAR, _PQ, _HLG = 5, 8, 16, 18
# Video's standard primaries and curves are close to sRGB's, and are shown as they are.
_PLAIN_PRIMARIES, _PLAIN_TRANSFERS = (1, 5, 6, 7), (1, 4, 6, 7, 13, 14, 15)
_OTHER_TRANSFERS = (_GAMMA_28, _LINEAR, _PQ, _HLG)

_PAPER_WHITE, _HLG_PEAK = 203, 1000  # in nits, by ITU-R BT.2408
_KNEE = 0.6  # HDR is kept as it is up to this share of paper white, and compressed above
_STEPS = 1 << 14  # of linear light: several for each step of sRGB, even near black


def is_hdr(cicp: Cicp) -> bool:
    return cicp.transfer in (_PQ, _HLG)


def is_known(cicp: Cicp) -> bool:
    return is_hdr(cicp) or (
        cicp.primaries in (*_PLAIN_PRIMARIES, *_WIDE) and cicp.transfer in (*_PLAIN_TRANSFERS, *_OTHER_TRANSFERS)
    )


def needs_conversion(profile: bytes | None, cicp: Cicp | None, mode: str) -> bool:
    if cicp:
        return cicp.primaries in _WIDE or cicp.transfer in _OTHER_TRANSFERS or not cicp.full_range
    return bool(profile and _transform(profile, mode))


def to_srgb(image: Image.Image, profile: bytes | None, cicp: Cicp | None) -> Image.Image:
    """From any 8-bit mode to RGB, with transparency laid on white."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK", "LAB"):
        image = image.convert("RGB")
    if cicp and needs_conversion(None, cicp, image.mode):
        image = Image.fromarray(_from_cicp(np.asarray(image.convert("RGB")), cicp))
    elif profile and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do. Viewers ignore a profile that is damaged or does not fit."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform can be shared by threads.
        return ImageCms.buildTransform(source, _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None


def _from_cicp(pixels: np.ndarray, cicp: Cicp) -> np.ndarray:
    """(height, width, 3) in bytes. Colours outside sRGB are clipped."""
    light = _linear(cicp.transfer, cicp.full_range)[np.ascontiguousarray(pixels.transpose(2, 0, 1))]
    to_xyz = _to_xyz(_WIDE.get(cicp.primaries, _BT709))
    # einsum stays on this thread, where a matmul would wake the BLAS pool in each loader worker.
    if cicp.transfer == _HLG:  # from the scene's light to the display's, by ITU-R BT.2100
        light *= np.einsum("c,chw->hw", to_xyz[1], light) ** 0.2 * (_HLG_PEAK / _PAPER_WHITE)
    light = np.einsum("dc,chw->dhw", np.linalg.solve(_to_xyz(_BT709), to_xyz), light)
    if is_hdr(cicp):  # Reinhard's curve above the knee, on the brightest channel, so that hues stay
        excess = np.maximum(light.max(0) - _KNEE, 0)
        light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
    return _encoded()[(light.clip(0, 1) * _STEPS + 0.5).astype(np.uint16)].transpose(1, 2, 0)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    *colours, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, _D65))
    matrix = np.stack(colours, axis=1)
    return (matrix * np.linalg.solve(matrix, white)).astype(np.float32)


@cache
def _linear(transfer: int, full_range: bool) -> np.ndarray:
    """The light of each byte, where 1 is paper white; for HLG, the scene's peak."""
    signal = np.arange(256) / 255 if full_range else ((np.arange(256) - 16) / 219).clip(0, 1)
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 3424 / 4096, 0) / (2413 / 128 - 2392 / 128 * power)
        light = ratio ** (16384 / 2610) * 10_000 / _PAPER_WHITE
    elif transfer == _HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    elif transfer in (_GAMMA_28, _LINEAR):
        light = signal ** (2.8 if transfer == _GAMMA_28 else 1)
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _encoded() -> np.ndarray:
    light = np.arange(_STEPS + 1) / _STEPS
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (signal * 255).round().astype(np.uint8)
