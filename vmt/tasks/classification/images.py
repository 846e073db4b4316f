"""Training a classifier of pictures: its flags, data and starting model."""

from dataclasses import dataclass
from pathlib import Path

from vmt.base.console import log, quiet
from vmt.base.errors import some
from vmt.base.ranges import BelowOne, NotNegative, Positive, Share
from vmt.data.batches import Data
from vmt.data.labelled import Labelled
from vmt.data.samples import digits
from vmt.data.sources.pictures import LabelledPictures
from vmt.data.splits import HELD_OUT, LearningHeldOut, Splits, find_labelled, split_labelled, with_held_out
from vmt.models.base import ImageModel
from vmt.models.clip import image_tower
from vmt.nn.stack import Block
from vmt.tasks.classification.objective import Classification, columns_of
from vmt.tasks.classification.probe import fit_probe, start_from_probe
from vmt.tasks.classification.survey import Survey
from vmt.tasks.pictures import PictureSettings, set_drop_path, set_input
from vmt.train.fit import fit
from vmt.train.optimizers import make_optimizer
from vmt.train.recipe import Recipe
from vmt.train.starting import starting_model

DEFAULT_INIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(LearningHeldOut, PictureSettings):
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
    start_probe: bool = True
    """With --init, start a new head from a linear probe, and not from zero."""
    head_rate: Positive[float] = 1.0
    """The head's learning rate over --lr."""
    hold_out: Share = HELD_OUT
    """With no validation data, the share of the pictures to validate on."""


def train_classifier(recipe: Recipe[ClassifierSettings], flags: ClassifierSettings) -> tuple[Path, dict[str, float]]:
    """The steps of the ViT and Swin recipes, which differ only in their settings. Gives the folder and the scores."""
    if flags.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's 8 x 8 digits")
    found = find_labelled(flags.data or digits(), flags.val, flags.hints)
    with quiet():
        usual = split_labelled(found, flags.seed, max(flags.hold_out, HELD_OUT)).train
    config = recipe.settings(flags, samples=len(usual), survey=Survey(usual, flags))
    splits = split_labelled(found, config.seed, config.hold_out)
    log.info(f"{len(splits.train.classes):,} classes; {splits.summary()}")

    model = classifier_for(config, splits)
    objective, data = classification_task(model, splits, config)
    if config.probe:
        return config.folder, fit_probe(objective, data, config)
    objective.evaluate_at_start = bool(config.init and model.head.state_dict()["weight"][objective.columns].any())
    if config.init and config.start_probe:
        start_from_probe(objective, data, config)
    return config.folder, fit(objective, data, make_optimizer(model, config, {"head.": config.head_rate}), config)


def classifier_for(config: ClassifierSettings, splits: Splits[Labelled]) -> ImageModel:
    model = image_tower(starting_model(config, **({"image_size": config.image_size} if config.image_size else {})))
    set_input(model, config)
    multi_label = splits.train.multi_label or splits.val.multi_label
    model.relabel(splits.train.classes, splits.train.names, multi_label, extend=bool(config.ewc))
    set_drop_path(model, config.drop_path)
    idle = [f"--{name.replace('_', '-')}" for name in ("layer_decay", "drop_path", "compile") if name in config.given]
    if idle and not any(isinstance(each, Block) for each in model.modules()):
        log.warning(f"this model has no blocks of vmt's core, so there is no effect from {some(idle)}")
    return model


def classification_task(
    model: ImageModel, splits: Splits[Labelled], config: ClassifierSettings
) -> tuple[Classification, Data]:
    def for_training(pictures: Labelled) -> LabelledPictures:
        return LabelledPictures(pictures, model.processor, config, config.balance, config.start_size)

    train = for_training(splits.train)
    data = splits.as_data(train, LabelledPictures(splits.val, model.processor), config.batch_size)
    if splits.held_out and config.learn_held_out:
        data.joined = for_training(with_held_out(splits))
    priors = train.class_shares() if config.balance else None
    objective = Classification(model, config.smoothing, config.mixup, config.cutmix, priors, columns_of(model, splits))
    objective.prefers_later = bool(config.init)
    return objective, data
