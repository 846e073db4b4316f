"""What all of transformers' checkpoints state in the same way: layers, preprocessing and labels."""

from typing import Any

from vmt.base.card import ImageInput
from vmt.base.errors import choose, require
from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.rules import expect
from vmt.hub.source import Checkpoint

Settings = dict[str, Any]

_ACTIVATIONS = {
    **{name: name for name in ("gelu", "quick_gelu", "relu", "silu")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
    "swish": "silu",
}
FILTERS = {"0": "nearest", "1": "lanczos", "2": "bilinear", "3": "bicubic"}


def activation(name: str) -> str:
    return choose("activation", name, _ACTIVATIONS)


def layer_settings(settings: Settings) -> Settings:
    """Arguments of `Layers`."""
    width = settings["hidden_size"]
    return {
        "width": width,
        "depth": settings["num_hidden_layers"],
        "heads": settings["num_attention_heads"],
        "mlp_ratio": settings.get("mlp_ratio") or settings["intermediate_size"] / width,
        "activation": activation(settings["hidden_act"]),
        "norm_eps": settings["layer_norm_eps"],
        "positions": "learned",
    }


def image_input(checkpoint: Checkpoint, image_size: int | list[int], **defaults: Any) -> ImageInput:
    """From the saved image processor. `defaults` are what the family's processor assumes."""
    settings = {"size": image_size, "resample": 2, "image_mean": 0.5, "image_std": 0.5, **defaults}
    if checkpoint.has("processor_config.json"):
        settings |= checkpoint.json("processor_config.json").get("image_processor", {})
    if checkpoint.has("preprocessor_config.json"):
        settings |= checkpoint.json("preprocessor_config.json")
    expect(settings, checkpoint, do_resize=True, do_rescale=True, crop_pct=None)
    require(abs(settings.get("rescale_factor", 1 / 255) * 255 - 1) < 1e-6, f"{checkpoint} sets rescale_factor")
    size, crop = settings["size"], settings.get("do_center_crop")
    keep_aspect = "shortest_edge" in size if isinstance(size, dict) else bool(defaults.get("do_center_crop"))
    require(crop or not keep_aspect, f"{checkpoint} sets do_center_crop=False, which vmt does not implement")
    normalize = settings.get("do_normalize", True)
    return ImageInput(
        size=_pair(settings["crop_size"] if crop else size),
        resize=_pair(size),
        keep_aspect=keep_aspect,
        interpolation=choose("resample", str(settings["resample"]), FILTERS),  # type: ignore[arg-type]
        crop_rounding="down",
        mean=_triple(settings["image_mean"] if normalize else 0.0),
        std=_triple(settings["image_std"] if normalize else 1.0),
    )


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _triple(value: float | list[float]) -> tuple[float, ...]:
    return tuple(value) if isinstance(value, list) else (value,) * 3


def labels(settings: Settings, classes: int) -> dict[str, str]:
    """Names by id. ImageNet's classes, which transformers knows by name only, get their WordNet ids."""
    names = [str(settings.get("id2label", {}).get(str(index), index)) for index in range(classes)]
    ids = imagenet_ids(classes)
    if not ids or sum(class_name(id_) == name for id_, name in zip(ids, names, strict=True)) < 0.9 * classes:
        ids = names if len(set(names)) == classes else list(map(str, range(classes)))
    return dict(zip(ids, names, strict=True))


def is_multi_label(settings: Settings) -> bool:
    return settings.get("problem_type") == "multi_label_classification"
