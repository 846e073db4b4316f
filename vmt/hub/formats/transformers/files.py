"""What transformers keeps beside the architecture, read and written: preprocessing, labels and generation."""

from pathlib import Path
from typing import Any

from vmt.base.card import Card, Generation, ImageInput
from vmt.base.errors import choose, require
from vmt.base.outputs import write_json
from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.folder import TOKENIZER, WEIGHTS
from vmt.hub.formats.layout import Settings, expect
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, write_tensors
from vmt.models.base import Model

NAMES: tuple[str, ...] = (
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("generation_config.json", "tokenizer_config.json", "vocab.txt"),
)
_FILTERS = {"0": "nearest", "1": "lanczos", "2": "bilinear", "3": "bicubic"}
_SEARCH = {
    "forced_bos_token_id": "forced_first_id",
    "forced_eos_token_id": "forced_last_id",
    "min_new_tokens": "min_tokens",
    "max_new_tokens": "max_tokens",
    "num_beams": "beams",
    "no_repeat_ngram_size": "no_repeat",
    "repetition_penalty": "repetition_penalty",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
}


def read_image_processor(checkpoint: Checkpoint, image_size: int | tuple[int, int], **defaults: Any) -> ImageInput:
    """`defaults` are what the family's processor assumes."""
    settings = {"size": image_size, "resample": 2, "image_mean": 0.5, "image_std": 0.5, **defaults}
    settings |= checkpoint.json_or_empty("processor_config.json").get("image_processor", {})
    settings |= checkpoint.json_or_empty("preprocessor_config.json")
    expect(settings, do_resize=True, do_rescale=True, crop_pct=None)
    require(abs(settings.get("rescale_factor", 1 / 255) * 255 - 1) < 1e-6, f"{checkpoint} sets rescale_factor")
    size, crop = settings["size"], settings.get("do_center_crop")
    keep_aspect = "shortest_edge" in size if isinstance(size, dict) else bool(defaults.get("do_center_crop"))
    require(crop or not keep_aspect, f"{checkpoint} sets do_center_crop=False, which vmt does not implement")
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0.0, 1.0)
    return ImageInput(
        size=_pair(settings["crop_size"] if crop else size),
        resize=_pair(size),
        keep_aspect=keep_aspect,
        interpolation=choose("resample", str(settings["resample"]), _FILTERS),  # type: ignore[arg-type]
        crop_rounding="down",
        mean=tuple(mean) if isinstance(mean, list) else (mean,) * 3,
        std=tuple(std) if isinstance(std, list) else (std,) * 3,
    )


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _image_processor(image: ImageInput) -> Settings:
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


def read_labels(settings: Settings, classes: int) -> Settings:
    """Fields of the card. ImageNet's classes, which transformers knows by name only, get their WordNet ids."""
    names = [str(settings.get("id2label", {}).get(str(index), index)) for index in range(classes)]
    ids = imagenet_ids(classes)
    if not ids or sum(class_name(id_) == name for id_, name in zip(ids, names, strict=True)) < 0.9 * classes:
        ids = names if len(set(names)) == classes else list(map(str, range(classes)))
    multi_label = settings.get("problem_type") == "multi_label_classification"
    return {"labels": names, "label_ids": list(ids), "multi_label": multi_label}


def read_generation(checkpoint: Checkpoint, model: Model) -> Generation:
    given = checkpoint.json("config.json") | checkpoint.json_or_empty("generation_config.json")
    settings = {name: value for name, value in given.items() if value is not None}
    expect(settings, bad_words_ids=None, suppress_tokens=None, num_beam_groups=1, encoder_no_repeat_ngram_size=0)
    starts = int(hasattr(model.config, "start_id"))  # their lengths count a decoder's start token
    ends, longest = settings.get("eos_token_id", []), settings.get("max_length", 20)  # 20 means unset
    search = {"min_tokens": max(settings.get("min_length", 0) - starts, 0)}
    search |= {"max_tokens": longest - starts} if longest != 20 else {}
    search |= {ours: settings[theirs] for theirs, ours in _SEARCH.items() if theirs in settings}
    search["early_stopping"] = search.get("early_stopping") is True  # it may be "never"
    return Generation(tuple(ends) if isinstance(ends, list) else (ends,), settings.get("bos_token_id"), **search)


def card_settings(card: Card, config: Any) -> Settings:
    """What config.json holds of the card: its labels, or its special tokens."""
    if (rules := card.generation) is None:
        kind = {"problem_type": "multi_label_classification"} if card.multi_label else {}
        return {"id2label": dict(enumerate(card.labels)), **kind} if card.labels else {}
    ends = rules.end_ids[0] if len(rules.end_ids) == 1 else list(rules.end_ids)
    ids = {"eos_token_id": ends, "bos_token_id": rules.empty_prompt_id, "pad_token_id": config.pad_id}
    return ids | ({"decoder_start_token_id": config.start_id} if hasattr(config, "start_id") else {})


def write_files(model: Model, settings: Settings, tensors: Tensors, folder: Path) -> None:
    write_tensors({name: tensor.clone() for name, tensor in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    kind = {"is_encoder_decoder": True} if hasattr(model.config, "start_id") else {}
    write_json(folder / "config.json", settings | kind)
    card = model.card
    if card.generation:
        search = {theirs: getattr(card.generation, ours) for theirs, ours in _SEARCH.items()}
        write_json(folder / "generation_config.json", card_settings(card, model.config) | search)
    if card.image:
        write_json(folder / "preprocessor_config.json", _image_processor(card.image))
    if card.text and model.tokenizer:
        (folder / TOKENIZER).write_text(model.tokenizer.definition, "utf-8")
        names = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
        pad = model.tokenizer.parsed.id_to_token(card.text.pad_id)
        write_json(folder / "tokenizer_config.json", names | {"pad_token": pad, "model_max_length": card.text.length})
