"""Training a detector: its flags, data and starting model."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import require, some
from vmt.base.ranges import ImageSize, NotNegative, Positive
from vmt.data.augment import Augmentation
from vmt.data.batches import Data, Draw
from vmt.data.boxed import PICTURE, Boxed
from vmt.data.formats.recognise import find_splits
from vmt.data.formats.split_names import to_train
from vmt.data.samples import shapes
from vmt.data.sources.boxes import TrainingBoxes, WholePictures
from vmt.data.splits import Splits, with_validation
from vmt.hub.loading import load
from vmt.models.clip import image_tower
from vmt.models.detr import DETR
from vmt.nn.stack import Residual
from vmt.ops.boxes import centred, match
from vmt.tasks.detection.objective import Detection
from vmt.train.settings import Settings
from vmt.train.starting import starting_model

_BACKBONES = {"detr_r50": "timm/resnet50.a1_in1k", "detr_swin_t": "microsoft/swin-tiny-patch4-window7-224"}


@dataclass(frozen=True, kw_only=True)
class DetectionSettings(Augmentation, Settings):
    backbone: str | None = None
    """For a new model: a pretrained ResNet or Swin. By default, that which the preset is named after."""
    backbone_rate: NotNegative[float] = 0.1
    """The backbone's learning rate over --lr; 0 freezes it."""
    head_rate: Positive[float] = 1.0
    """The class head's learning rate over --lr."""
    dense: NotNegative[float] = 0.0
    """The weight of a loss in which each token of the encoder names its object."""
    queries: NotNegative[int | None] = None
    """With --init: keep only this many queries, which is the most objects that it can find in a picture."""
    dropout: bool = True
    """Whether the model's dropout is used. It slows a short run down."""
    image_size: ImageSize = None
    """Side of a training picture, and the shorter side afterwards."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check((self.image_size or 32) >= 32, "image_size", "at least 32")
        unsupported = self.randaugment or self.erase or self.zoom_out or self.plain_share
        flags = "--randaugment, --erase, --zoom-out and --plain-share"
        require(not unsupported, f"{flags} do not move boxes; see --albumentations")

    @property
    def rates(self) -> dict[str, float]:
        return {"backbone.": self.backbone_rate, "head.": self.head_rate}


def read_splits(config: DetectionSettings) -> Splits[Boxed]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: synthetic discs and squares")
    found = find_splits(config.data or shapes(), Boxed, config.hints, config.val)
    train, val = to_train(found, config.data), found.get("val")
    if faults := train.faults + (val.faults if val else []):
        log.warning(f"left out {len(faults):,} broken annotations, which `vmt check` lists: {some(faults, 2)}")
    splits = with_validation(train, val and val.matched_to(train.classes, "the training data"), config.seed)
    require(len(splits.train.objects), f"{config.data} has no objects")
    log.info(f"{len(splits.train.classes):,} classes, {len(splits.train.objects):,} objects; {splits.summary()}")
    return splits


def detector_for(config: DetectionSettings, splits: Splits[Boxed]) -> DETR:
    require(not (config.backbone and config.init), "--backbone is for a new model, so it cannot go with --init")
    name = None if config.init else config.backbone or _BACKBONES.get(config.model)
    backbone = image_tower(load(name)) if name else None
    model = cast(DETR, starting_model(config, **({"backbone": backbone.config} if backbone else {})))
    require(model.can("detect"), f"{config.init or config.model} is not a detector")
    if config.data and not config.init and len(splits.train) < 50_000:
        log.warning("a new DETR needs tens of thousands of pictures; with fewer, use --init facebook/detr-resnet-50")
    if backbone:
        backbone.relabel([], [])
        model.backbone.load_state_dict(backbone.state_dict())
        model.update_card(image=backbone.processor.image.whole(model.config.image_size))
    if config.image_size:
        model.update_card(image=model.processor.image.whole(config.image_size))
    if not config.backbone_rate:
        model.backbone.requires_grad_(False)
    elif backbone or config.init:  # the first layers are alike for all data, and the dearest to train
        for name, weight in model.backbone.named_parameters():
            weight.requires_grad &= not name.startswith(("stem.", "patches.", "stages.0."))
    model.relabel(splits.train.classes, splits.train.classes, extend=bool(config.ewc))
    for residual in model.modules():
        if isinstance(residual, Residual) and not config.dropout:
            residual.dropout = 0.0
    if config.queries and config.queries < model.config.queries:
        model.keep_queries(_busiest_queries(model, splits.train, config))
        log.info(f"the detector will find at most {config.queries} objects in a picture; --queries changes that")
    if (most := most_objects(splits.train)) > model.config.queries:
        log.warning(f"a picture has {most} objects, and the model finds at most {model.config.queries}")
    return model


def typical_side(data: Boxed) -> float:
    """The median of the pictures' shorter sides, where their annotations state them."""
    return float(np.median(np.min(list(data.sizes.values())[:1000] or [(800, 800)], 1)))


def most_objects(data: Boxed) -> int:
    return int(np.bincount(data.objects[:, PICTURE].astype(int)).max())


@torch.no_grad()
def _busiest_queries(model: DETR, train: Boxed, config: DetectionSettings) -> Tensor:
    """Those whose boxes lie nearest to the objects of some pictures. Few queries sooner agree on which takes what."""
    some = np.random.default_rng(0).permutation(len(train))[:64]
    source, uses = TrainingBoxes(train, model.processor, config), torch.zeros(model.config.queries)
    for indices in np.split(some, range(8, len(some), 8)):
        if batch := source.load(Draw(indices))[0]:
            with model.autocast():
                logits, boxes = model.eval().unpadded(model.processor.normalize(batch["pixels"]))
            pairs = match(torch.zeros_like(logits)[None], boxes[None], batch["classes"], centred(batch["boxes"]))
            uses += pairs[:, 2].bincount(minlength=len(uses))
    return uses.argsort(descending=True, stable=True)[: config.queries]


def detection_task(model: DETR, splits: Splits[Boxed], config: DetectionSettings) -> tuple[Detection, Data]:
    train, val = (each.matched_to(model.card.labels, "the model") for each in (splits.train, splits.val))
    sources = TrainingBoxes(train, model.processor, config), WholePictures(val, model.processor)
    return Detection(model, val, config.dense), splits.as_data(*sources, config.batch_size)
