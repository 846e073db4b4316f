"""From the colours that a file states, by an ICC profile or by code points, to sRGB."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

# By the code points of ITU-T H.273: from linear light in BT.2020's or P3's primaries to sRGB's.
_BT2020 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))
_P3 = ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0983))
_WIDE = {9: _BT2020, 11: _P3, 12: _P3}
_GAMMAS, _PQ, _HLG = {5: 2.8, 8: 1.0}, 16, 18  # video's other curves are close to sRGB's, and are shown as they are
_PAPER_WHITE, _HLG_PEAK = 203, 1000  # in nits, by ITU-R BT.2408
_KNEE = 0.6  # HDR is kept as it is up to this share of paper white, and compressed above


def code_points(info: dict[Any, Any]) -> tuple[int, int, int] | None:
    """The primaries, the curve and whether the range is full, if they change anything and no profile does it."""
    cicp = info["cicp"] if isinstance(info.get("cicp"), tuple) else (1, 1, 1)
    if nclx := info.get("nclx_profile"):
        cicp = nclx["color_primaries"], nclx["transfer_characteristics"], 1
    primaries, transfer, full_range = cicp
    unusual = primaries in _WIDE or transfer in _GAMMAS or not full_range
    return cicp if transfer in (_PQ, _HLG) or (unusual and not info.get("icc_profile")) else None


def to_srgb(image: Image.Image, info: dict[Any, Any]) -> Image.Image:
    """From any 8-bit mode to RGB, with transparency laid on white."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK", "LAB"):
        image = image.convert("RGB")
    if cicp := code_points(info):
        image = Image.fromarray(_from_cicp(np.asarray(image.convert("RGB")), *cicp))
    elif isinstance(profile := info.get("icc_profile"), bytes) and (transform := _transform(profile, image.mode)):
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
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None


def _from_cicp(pixels: np.ndarray, primaries: int, transfer: int, full_range: int) -> np.ndarray:
    """(height, width, 3) in bytes. Colours outside sRGB are clipped."""
    light = _linear(transfer, full_range)[np.ascontiguousarray(pixels.transpose(2, 0, 1))]
    if transfer == _HLG:  # from the scene's light to the display's, by ITU-R BT.2100
        light *= (0.2627 * light[0] + 0.6780 * light[1] + 0.0593 * light[2]) ** 0.2 * (_HLG_PEAK / _PAPER_WHITE)
    if primaries in _WIDE:  # einsum stays on this thread, where a matmul would wake BLAS in each loader worker
        light = np.einsum("dc,chw->dhw", np.array(_WIDE[primaries], np.float32), light).clip(0)
    if transfer in (_PQ, _HLG):  # Reinhard's curve above the knee, on the brightest channel, so that hues stay
        excess = np.maximum(light.max(0) - _KNEE, 0)
        light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (signal.clip(0, 1) * 255).round().astype(np.uint8).transpose(1, 2, 0)


def _linear(transfer: int, full_range: int) -> np.ndarray:
    """The light of each byte, where 1 is paper white; for HLG, the scene's peak."""
    signal = np.arange(256) / 255 if full_range else ((np.arange(256) - 16) / 219).clip(0, 1)
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 3424 / 4096, 0) / (2413 / 128 - 2392 / 128 * power)
        light = ratio ** (16384 / 2610) * 10_000 / _PAPER_WHITE
    elif transfer == _HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    elif transfer in _GAMMAS:
        light = signal ** _GAMMAS[transfer]
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)
