"""What the recipes that classify pictures share: flags, data, and defaults that suit the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vmt.base.console import log
from vmt.data.augment import Augmentation, Augmenter
from vmt.data.batches import Data
from vmt.data.labelled import Labelled
from vmt.data.samples import digits
from vmt.data.sources.pictures import LabelledPictures
from vmt.data.splits import Splits, labelled_splits
from vmt.models.base import ImageModel
from vmt.models.clip import image_tower
from vmt.nn.stack import Residual
from vmt.tasks.classification.objective import Classification, columns_of
from vmt.train.run import stored_settings
from vmt.train.settings import Settings, power_of_two
from vmt.train.starting import starting_model

_IMAGENET_SCALE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class PictureSettings(Augmentation, Settings):
    image_size: int | None = None
    """Side of the model's input; by default the preset's or the starting weights'."""
    start_size: float = 1.0
    """Pictures start at this share of their side, and grow to all of it."""
    drop_path: float = 0.0
    """Stochastic depth."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_image_size(self.image_size)
        self.check(0 <= self.randaugment <= 10, "randaugment", "from 0 to 10")
        self.check(0 <= self.drop_path < 1, "drop_path", "at least 0 and below 1")
        for name in ("start_size", "crop_scale"):
            self.check(0 < getattr(self, name) <= 1, name, "above 0 and at most 1")


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(PictureSettings):
    mixup: float = 0.0
    cutmix: float = 0.0
    smoothing: float = 0.0
    """Label smoothing."""
    balance: bool = False
    """Show rare classes more often, and correct the loss for the imbalance that remains."""
    probe: bool = False
    """Fit only a linear head, on the frozen features of --init."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(0 <= self.smoothing < 1, "smoothing", "at least 0 and below 1")
        for name in ("mixup", "cutmix"):
            self.check(getattr(self, name) >= 0, name, "zero or more")


def read_splits(config: ClassifierSettings) -> Splits[Labelled]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's 8 x 8 digits")
    splits = labelled_splits(config.data or digits(), config.val, config.seed, config.hints)
    log.info(f"{len(splits.train.classes):,} classes; {splits.summary()}")
    return splits


def suited_defaults(config: ClassifierSettings, splits: Splits[Labelled], sample_model: str) -> dict[str, Any]:
    """Defaults for this much data. From scratch at ImageNet's scale, the recipe's own published ones hold."""
    count = len(splits.train)
    if count >= _IMAGENET_SCALE and not config.init:
        return {}
    common = {
        "warmup": 0.1,
        "balance": True,
        "cutmix": 0.0,
        "erase": 0.0,
        "clip": 1.0,
        "smoothing": 0.1,
        "weight_decay": 0.05,
    }
    if config.init:
        batch_size = power_of_two(count**0.5, 16, 512)
        return common | {
            "batch_size": batch_size,
            "epochs": int(np.clip(round(30 / count**0.3), 3, 20)),
            "optimizer": "adamw",
            "lr": 5e-5 * (batch_size / 16) ** 0.5,
            "layer_decay": 0.8,
            # A run that began with another default goes on with that.
            "start_size": stored_settings(config.folder).get("start_size", 1.0 if config.lora or config.ewc else 0.6),
            "smoothing": 0.0,
            "crop_scale": 0.5,
            "randaugment": 0.0,
            "mixup": 0.0,
            "drop_path": 0.1,
            "average": 0.98,
        }
    scratch = common | {"optimizer": "muon", "lr": 2e-3, "betas": (0.9, 0.95), "average": 0.99, "mixup": 0.0}
    if config.data is None:
        plain = {"crop_scale": 0.8, "flip": False, "randaugment": 0.0, "drop_path": 0.0}
        return scratch | plain | {"model": sample_model, "epochs": 30, "batch_size": 64}
    epochs = int(np.clip(round(3000 / count**0.45), 30, 150))
    length = epochs if config.epochs == type(config).epochs else config.epochs
    # Augmentation pays once a model has seen its pictures often enough to learn them by heart.
    long = length >= 40
    if length < 10:  # nothing is overfitted yet, so nothing need be held back
        scratch |= {"lr": 4e-3, "warmup": 0.03, "smoothing": 0.0, "average": 0.0}
    return scratch | {
        "epochs": epochs,
        "batch_size": power_of_two(count**0.5, 32, 1024),
        "start_size": 0.5,
        "crop_scale": 0.25 if long else 0.6,
        "randaugment": 7.0 if long else 0.0,
        "drop_path": 0.1 if long else 0.0,
    }


def classifier_for(config: ClassifierSettings, splits: Splits[Labelled]) -> ImageModel:
    model = image_tower(starting_model(config, **({"image_size": config.image_size} if config.image_size else {})))
    if config.init and config.image_size:
        model.update_card(image=model.processor.image.at(config.image_size))
    multi_label = splits.train.multi_label or splits.val.multi_label
    model.relabel(splits.train.classes, splits.train.names, multi_label, extend=bool(config.ewc))
    set_drop_path(model, config.drop_path)
    return model


def set_drop_path(model: ImageModel, rate: float) -> None:
    residuals = [module for module in model.modules() if isinstance(module, Residual)]
    for index, residual in enumerate(residuals):
        residual.drop_path = residual.drop_path or rate * (index // 2) / max(len(residuals) // 2 - 1, 1)


def classification_task(
    model: ImageModel, splits: Splits[Labelled], config: ClassifierSettings
) -> tuple[Classification, Data]:
    train = LabelledPictures(splits.train, model.processor, Augmenter(config), config.balance, config.start_size)
    data = splits.as_data(train, LabelledPictures(splits.val, model.processor), config.batch_size)
    priors = train.class_shares() if config.balance else None
    return Classification(model, config.smoothing, config.mixup, config.cutmix, priors, columns_of(model, splits)), data
