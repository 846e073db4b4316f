"""Contrastive training: its flags, data and starting model."""

from dataclasses import dataclass
from typing import Any, Literal, cast

from vmt.base.card import TextInput
from vmt.base.console import log
from vmt.base.errors import require
from vmt.base.ranges import BelowOne, Positive
from vmt.data.batches import Data
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import find_splits, read_split
from vmt.data.formats.split_names import to_train
from vmt.data.samples import captioned_digits
from vmt.data.sources.pictures import CaptionedPictures
from vmt.data.splits import Splits, with_validation
from vmt.data.text import CLEANERS, train_tokenizer
from vmt.models.clip import CLIP
from vmt.models.vit import ViT
from vmt.tasks.contrastive.objective import Contrastive
from vmt.tasks.pictures import PictureSettings, set_drop_path, set_input
from vmt.train.settings import Settings
from vmt.train.starting import starting_model


@dataclass(frozen=True, kw_only=True)
class ContrastiveSettings(PictureSettings):
    loss: Literal["softmax", "sigmoid"] | None = None
    """By default the one that the model was made with."""
    freeze: Literal["nothing", "image", "text"] = "nothing"
    """A tower that does not train."""
    captions: Positive[int] = 5
    """The most captions of one picture in a step."""
    patch_drop: BelowOne = 0.0
    """The share of a ViT's patches that training leaves out."""
    keep: BelowOne = 0.0
    """The share of --init's weights in best/, which preserves what the model knew."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.batch_size > 1, "batch_size", "at least 2")


def read_splits(config: Settings) -> Splits[Captioned]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's digits, with captions")
        found = {"train": captioned_digits()}
        found |= {"val": read_split(config.val, Captioned, config.hints)} if config.val else {}
    else:
        found = find_splits(config.data, Captioned, config.hints, config.val)
    splits = with_validation(to_train(found, config.data), found.get("val"), config.seed)
    log.info(f"{len(splits.train.pairs):,} captions; {splits.summary()}")
    return splits


def two_towers(config: ContrastiveSettings, splits: Splits[Captioned]) -> CLIP:
    model = _pretrained(config) if config.init else _from_scratch(config, splits.train)
    set_input(model, config)
    if config.patch_drop:
        require(hasattr(model.image, "patch_drop"), "--patch-drop needs a ViT as the image tower")
        cast(ViT, model.image).patch_drop = config.patch_drop
    if config.freeze != "nothing":
        for module in model.part_for(config.freeze).children():
            module.requires_grad_(False)
    set_drop_path(model.image, config.drop_path)
    return model


def _start(config: ContrastiveSettings, **changes: Any) -> CLIP:
    model = starting_model(config, **changes)
    require(model.can("match"), f"{config.init or config.model} is not a model of pictures and text")
    return cast(CLIP, model)


def _pretrained(config: ContrastiveSettings) -> CLIP:
    model = _start(config)
    require(config.loss in (None, model.config.scoring), f"{config.init} needs --loss {model.config.scoring}")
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
    train = CaptionedPictures(splits.train, model.processor, config, config.captions, config.start_size)
    val = CaptionedPictures(splits.val, model.processor, None, 1)
    objective = Contrastive(model, val, config.keep)
    objective.evaluate_at_start = bool(config.init)
    return objective, splits.as_data(train, val, config.batch_size)
