"""The settings of an image processor."""

import re
from typing import Any

from vmt.base.card import IMAGENET_COLOURS, ImageInput
from vmt.base.errors import choose
from vmt.hub.formats.layout import Settings, Unsupported, expect
from vmt.hub.source import Checkpoint

CLIP_COLOURS: Settings = {"mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711)}
_FILTERS = {"0": "nearest", "1": "lanczos", "2": "bilinear", "3": "bicubic", "4": "box", "5": "hamming"}


def _with(colours: Settings) -> Settings:
    return {f"image_{name}": list(values) for name, values in colours.items()}


_USUAL: Settings = {"size": 224, "crop_size": 224, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
_CROPPING = {"resample": 3, "do_center_crop": True, "default_to_square": False, **_with(CLIP_COLOURS)}
_TILING = {"resample": 1, "size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}}
_PROCESSORS: dict[str, Settings] = {
    "ViT": {},
    "Beit": {"resample": 3},
    "DeiT": {"resample": 3, "size": 256, "do_center_crop": True},
    "CLIP": _CROPPING,
    "Bit": _CROPPING,
    "ConvNext": {"resample": 3, "size": 384, "crop_pct": 0.875, "default_to_square": False},
    "Siglip": {"resample": 3, "size": [224, 224], "default_to_square": False},
    "DINOv3ViT": _with(IMAGENET_COLOURS),
    "Siglip2": {"patch_size": 16, "max_num_patches": 256},
    "Idefics3": _TILING,
    "SmolVLM": _TILING,
    "Detr": _with(IMAGENET_COLOURS) | {"size": {"shortest_edge": 800, "longest_edge": 1333}},
}
"""What each class assumes for a key that the file leaves out."""
_OF_ONE_FAMILY = ("Siglip2", "Idefics3", "SmolVLM", "Detr")


def read_image_processor(checkpoint: Checkpoint, usual: str) -> ImageInput | None:
    """None if the checkpoint has no such settings. `usual` is the class that goes with its kind of model."""
    nested = checkpoint.json_or_empty("processor_config.json").get("image_processor")
    if not (nested or checkpoint.has("preprocessor_config.json")):
        return None
    given = {key: it for key, it in (nested or checkpoint.json("preprocessor_config.json")).items() if it is not None}
    named = given.get("image_processor_type") or given.get("feature_extractor_type") or usual
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)
    if kind not in _PROCESSORS or (kind in _OF_ONE_FAMILY) != (usual in _OF_ONE_FAMILY):
        raise Unsupported(f"image_processor_type={named!r}")
    settings = _USUAL | _PROCESSORS[kind] | given
    expect(settings, do_resize=True, auto_map=None, **({} if kind in _OF_ONE_FAMILY else {"do_pad": False}))
    interpolation: Any = choose("resample", str(settings["resample"]), _FILTERS)
    image = ImageInput(interpolation=interpolation, crop_rounding="down", **_colours(settings))
    return ImageInput(**vars(image) | _geometry(kind, settings))


def _colours(settings: Settings) -> Settings:
    """Any other scaling of the bytes is folded into the mean and the deviation."""
    pair = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0.0, 1.0)
    mean, std = (tuple(each) * (3 // len(each)) if isinstance(each, list) else (each,) * 3 for each in pair)
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    if abs(scale - 1) > 1e-6:
        mean, std = (tuple(value / scale for value in each) for each in (mean, std))
    return {"mean": mean, "std": std}


def _geometry(kind: str, settings: Settings) -> Settings:
    size = settings["size"]
    if kind == "Siglip2":
        patch, most = settings["patch_size"], settings["max_num_patches"]
        return dict.fromkeys(("size", "resize"), (int(most**0.5) * patch,) * 2) | {"patches": (patch, most)}
    if kind in ("Idefics3", "SmolVLM"):
        tile = dict.fromkeys(("size", "resize"), (settings["max_image_size"]["longest_edge"],) * 2)
        scaled = {"scaled_side": min(size["longest_edge"], 4096), "tiled": settings.get("do_image_splitting", True)}
        return tile | scaled | {"keep_aspect": False}
    if kind == "Detr":
        expect(settings, resample=2, pad_size=None)
        ends = (
            (size["shortest_edge"], size["longest_edge"])
            if isinstance(size, dict)
            else (size, settings.get("max_size"))
        )
        whole = ImageInput().whole(*ends)
        return {name: getattr(whole, name) for name in ("size", "resize", "longest", "crop_rounding")}
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value is not None}
        if size.keys() not in ({"shortest_edge"}, {"height", "width"}):
            raise Unsupported(f"size={size!r}")
    keep_aspect = (
        "shortest_edge" in size
        if isinstance(size, dict)
        else isinstance(size, int) and not settings.get("default_to_square", True)
    )
    resize = _pair(size)
    if kind == "ConvNext" and keep_aspect:  # below 384 it crops, and from there on it squeezes
        larger = (int(resize[0] / settings["crop_pct"]),) * 2
        return {"size": resize, "resize": larger if resize[0] < 384 else resize, "keep_aspect": resize[0] < 384}
    if keep_aspect and not settings.get("do_center_crop"):
        raise Unsupported("a shortest_edge with do_center_crop=False")
    crop = _pair(settings["crop_size"]) if settings.get("do_center_crop") else resize
    return {"size": crop, "resize": resize, "keep_aspect": keep_aspect}


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def image_processor(image: ImageInput) -> Settings:
    if image.fill or image.patches:
        raise Unsupported("preprocessing that pads, or that keeps a picture's shape")
    resize, crop = [{"height": height, "width": width} for height, width in (image.resize, image.size)]
    return {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": min(image.resize)} if image.keep_aspect else resize,
        "crop_size": crop,
        "do_center_crop": True,
        "resample": next(int(number) for number, name in _FILTERS.items() if name == image.interpolation),
        "image_mean": image.mean,
        "image_std": image.std,
    }
