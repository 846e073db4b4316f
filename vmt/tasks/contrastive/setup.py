"""The flags, data and defaults of contrastive training."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from vmt.base.card import TextInput
from vmt.base.console import log
from vmt.base.errors import VmtError, require
from vmt.data.augment import Augmenter
from vmt.data.batches import Data
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import find_splits, read_split
from vmt.data.samples import captioned_digits
from vmt.data.sources.pictures import CaptionedPictures
from vmt.data.splits import Splits, with_validation
from vmt.data.text import CLEANERS, train_tokenizer
from vmt.models.clip import CLIP
from vmt.models.vit import ViT
from vmt.tasks.classification.images import PictureSettings, set_drop_path
from vmt.tasks.contrastive.objective import Contrastive
from vmt.train.settings import Settings, power_of_two
from vmt.train.starting import starting_model

_WEB_SCALE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class ContrastiveSettings(PictureSettings):
    loss: Literal["softmax", "sigmoid"] | None = None
    """By default the one that the model was made with."""
    freeze: Literal["nothing", "image", "text"] = "nothing"
    """A tower that does not train."""
    captions: int = 5
    """The most captions of one picture in a step."""
    patch_drop: float = 0.0
    """The share of a ViT's patches that training leaves out."""
    keep: float = 0.0
    """The share of --init's weights in best/, which preserves what the model knew."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.captions > 0, "captions", "positive")
        self.check(self.batch_size > 1, "batch_size", "at least 2")
        for name in ("patch_drop", "keep"):
            self.check(0 <= getattr(self, name) < 1, name, "at least 0 and below 1")


def read_splits(config: Settings) -> Splits[Captioned]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's digits, with captions")
        found = {"train": captioned_digits()}
        found |= {"val": read_split(config.val, Captioned, config.hints)} if config.val else {}
    else:
        found = find_splits(config.data, Captioned, config.hints, config.val)
    require("train" in found, f"{config.data} has no training split")
    splits = with_validation(found["train"], found.get("val"), config.seed)
    log.info(f"{len(splits.train.pairs):,} captions; {splits.summary()}")
    return splits


def suited_defaults(config: ContrastiveSettings, splits: Splits[Captioned]) -> dict[str, Any]:
    """Defaults for this much data. From scratch on millions of pictures, the recipe's own hold."""
    count = len(splits.train)
    if config.init:
        return {
            "batch_size": power_of_two(count**0.5, 32, 1024),
            "epochs": int(np.clip(round(75 / count**0.5), 2, 8)),
            "lr": 1e-5,
            "warmup": 0.1,
            "weight_decay": 0.1,
            "keep": 0.6,
        }
    if count >= _WEB_SCALE:
        return {}
    scratch = {"optimizer": "muon", "lr": 2e-3, "betas": (0.9, 0.95), "warmup": 0.1, "average": 0.98}
    if config.data is None:
        return scratch | {"model": "clip_micro", "epochs": 20, "batch_size": 64, "crop_scale": 0.8}
    size = {"batch_size": power_of_two(2 * count**0.5, 32, 2048), "epochs": 20, "crop_scale": 0.5}
    # A few thousand pictures are learned by heart unless the model is small and held back.
    few = {"model": "clip_tiny", "flip": True, "crop_scale": 0.4, "lr": 4e-3, "weight_decay": 0.5}
    return scratch | size | (few if count < 50_000 else {})


def two_towers(config: ContrastiveSettings, splits: Splits[Captioned]) -> CLIP:
    model = _pretrained(config) if config.init else _from_scratch(config, splits.train)
    require(isinstance(model.image, ViT) or not config.patch_drop, "--patch-drop needs a ViT as the image tower")
    if isinstance(model.image, ViT):
        model.image.patch_drop = config.patch_drop
    if config.freeze != "nothing":
        for module in model.part_for(config.freeze).children():
            module.requires_grad_(False)
    set_drop_path(model.image, config.drop_path)
    return model


def _start(config: ContrastiveSettings, **changes: Any) -> CLIP:
    model = starting_model(config, **changes)
    if not isinstance(model, CLIP):
        raise VmtError(f"{config.init or config.model} is not a model of pictures and text")
    return model


def _pretrained(config: ContrastiveSettings) -> CLIP:
    model = _start(config)
    require(config.loss in (None, model.config.scoring), f"{config.init} needs --loss {model.config.scoring}")
    if config.image_size:
        model.update_card(image=model.processor.image.at(config.image_size))
    # Tuning would move only the words that these captions use, away from all the others.
    model.text.tokens.requires_grad_(False)
    return model


def _from_scratch(config: ContrastiveSettings, train: Captioned) -> CLIP:
    require(not config.keep and config.freeze == "nothing", "--keep and --freeze need --init")
    changes = {"scoring": config.loss, "image.image_size": config.image_size, "text.end_id": 2}
    model = _start(config, **{name: value for name, value in changes.items() if value})
    model.tokenizer = train_tokenizer(map(CLEANERS["repair"], train.captions), model.config.text.vocabulary)
    model.update_card(text=TextInput(model.config.text.length, pad_id=0, clean="repair"))
    return model


def contrastive_task(model: CLIP, splits: Splits[Captioned], config: ContrastiveSettings) -> tuple[Contrastive, Data]:
    train = CaptionedPictures(splits.train, model.processor, Augmenter(config), config.captions, config.start_size)
    val = CaptionedPictures(splits.val, model.processor, None, 1)
    objective = Contrastive(model, val, config.keep)
    objective.evaluate_at_start = bool(config.init)
    return objective, splits.as_data(train, val, config.batch_size)
