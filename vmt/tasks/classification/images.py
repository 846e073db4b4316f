"""Training a classifier of pictures: its flags, data and starting model."""

from dataclasses import dataclass

from vmt.base.console import log
from vmt.base.ranges import BelowOne, NotNegative
from vmt.data.augment import Augmenter
from vmt.data.batches import Data
from vmt.data.labelled import Labelled
from vmt.data.samples import digits
from vmt.data.sources.pictures import LabelledPictures
from vmt.data.splits import Splits, labelled_splits
from vmt.models.base import ImageModel
from vmt.models.clip import image_tower
from vmt.tasks.classification.objective import Classification, columns_of
from vmt.tasks.classification.probe import fit_probe, start_from_probe
from vmt.tasks.pictures import PictureSettings, set_drop_path
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Recipe
from vmt.train.starting import starting_model


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(PictureSettings):
    mixup: NotNegative[float] = 0.0
    """Mixup's alpha; 0 is off."""
    cutmix: NotNegative[float] = 0.0
    """CutMix's alpha; 0 is off."""
    smoothing: BelowOne = 0.0
    """Label smoothing."""
    balance: bool = False
    """Show rare classes more often, and correct the loss for the imbalance that remains."""
    probe: bool = False
    """Fit only a linear head, on the frozen features of --init."""


def train_classifier(recipe: Recipe[ClassifierSettings], arguments: list[str] | None) -> dict[str, float]:
    """The steps of the ViT and Swin recipes, which differ only in their settings. Returns the best scores."""
    flags = recipe.parse(arguments)
    splits = read_splits(flags)
    config = recipe.settings(flags, samples=len(splits.train))

    model = classifier_for(config, splits)
    objective, data = classification_task(model, splits, config)
    if config.probe:
        return fit_probe(objective, data, config)
    if config.init:
        start_from_probe(objective, data, config)
    return fit(objective, data, make_optimizer(model, config), config)


def read_splits(config: ClassifierSettings) -> Splits[Labelled]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's 8 x 8 digits")
    splits = labelled_splits(config.data or digits(), config.val, config.seed, config.hints)
    log.info(f"{len(splits.train.classes):,} classes; {splits.summary()}")
    return splits


def classifier_for(config: ClassifierSettings, splits: Splits[Labelled]) -> ImageModel:
    model = image_tower(starting_model(config, **({"image_size": config.image_size} if config.image_size else {})))
    if config.init and config.image_size:
        model.update_card(image=model.processor.image.at(config.image_size))
    multi_label = splits.train.multi_label or splits.val.multi_label
    model.relabel(splits.train.classes, splits.train.names, multi_label, extend=bool(config.ewc))
    set_drop_path(model, config.drop_path)
    return model


def classification_task(
    model: ImageModel, splits: Splits[Labelled], config: ClassifierSettings
) -> tuple[Classification, Data]:
    train = LabelledPictures(splits.train, model.processor, Augmenter(config), config.balance, config.start_size)
    data = splits.as_data(train, LabelledPictures(splits.val, model.processor), config.batch_size)
    priors = train.class_shares() if config.balance else None
    return Classification(model, config.smoothing, config.mixup, config.cutmix, priors, columns_of(model, splits)), data
