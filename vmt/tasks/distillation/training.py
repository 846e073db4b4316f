"""Distillation: its flags, data, teacher and student."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vmt.base.console import log
from vmt.base.errors import VmtError, require
from vmt.base.ranges import NotNegative
from vmt.data.batches import Data, Draw
from vmt.data.formats.hints import Hints
from vmt.data.formats.recognise import ANY_KIND, find_any
from vmt.data.formats.shards import samples_in, shards_in
from vmt.data.formats.split_names import to_evaluate
from vmt.data.io.walk import walk
from vmt.data.labelled import Labelled
from vmt.data.samples import digits
from vmt.data.sources.pictures import LabelledPictures, Pictures
from vmt.data.splits import Splits, labelled_splits, with_validation
from vmt.data.strings import Strings
from vmt.hub.loading import load
from vmt.infer.optimize import optimize, plain_twin
from vmt.models import create
from vmt.models.base import Model
from vmt.models.clip import MatcherConfig, image_tower
from vmt.passes.shrinking import fewer_units, like
from vmt.tasks.distillation.objective import Distillation
from vmt.tasks.pictures import PictureSettings, set_drop_path, set_input
from vmt.train.run import warn_if_learned
from vmt.train.settings import Settings
from vmt.train.starting import starting_model

_PICTURES_TO_NARROW = 64


@dataclass(frozen=True, kw_only=True)
class DistillSettings(PictureSettings):
    before_data = (*Settings.before_data, "teacher", "unlabelled")

    teacher: str | None = None
    """A model of pictures, or of pictures and text. Without it, a small random one shows the way."""
    size: float = 0.6
    """Without --model or --init, the student is the teacher narrowed to this share of its weights."""
    unlabelled: Path | None = None
    """More pictures to learn from."""
    mixup: NotNegative[float] = 0.0
    """Mixup's alpha; 0 is off."""


@dataclass(frozen=True)
class Photos:
    inputs: Strings
    labelled: Labelled | None = None
    """The same pictures with the teacher's classes, for its student's accuracy."""

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(self.inputs.take(indices))

    def digest(self) -> str:
        return self.inputs.digest()


def read_teacher(config: DistillSettings) -> Model:
    require(config.teacher or not config.data, "give --teacher: the model to learn from")
    torch.manual_seed(config.seed)
    teacher = (
        plain_twin(load(config.teacher)) if config.teacher else create("vit_micro", num_classes=0, mlp_ratio=4).eval()
    )
    advice = "for a model of text, give its own recipe --init TEACHER --distill SHARE"
    embeds = teacher.can("embed") and "image" in teacher.inputs
    require(embeds, f"{config.teacher} does not classify or embed pictures; {advice}")
    return teacher


def read_photos(config: DistillSettings, teacher: Model) -> Splits[Photos]:
    """Data with the teacher's classes is split as a classifier's recipe splits it by default."""
    if config.data is None:
        log.info("no --data, so training on the built-in sample: scikit-learn's digits")
    data = config.data or digits()
    try:
        splits = labelled_splits(data, config.val, config.seed, config.hints)
        val = splits.val.matched_to(teacher.card.label_ids, teacher.card.labels, "the teacher")
        pair = Splits(Photos(splits.train.inputs), Photos(val.inputs, val), splits.held_out)
    except VmtError as error:
        if teacher.card.labels:
            log.info(f"using no labels, as {error}")
        given = Photos(_paths(config.val, config.hints)) if config.val else None
        pair = with_validation(Photos(_paths(data, config.hints)), given, config.seed)
    if config.unlabelled:
        held = set(map(_resolved, pair.val.inputs))
        extra = (path for path in _paths(config.unlabelled, config.hints) if _resolved(path) not in held)
        pair = Splits(Photos(Strings(chain(pair.train.inputs, extra))), pair.val, pair.held_out)
    warn_if_learned(config.teacher, pair.val.inputs if pair.held_out else None)
    log.info(pair.summary())
    return pair


def _resolved(path: str) -> Path:
    return Path(path).resolve()


def _paths(data: Path, hints: Hints) -> Strings:
    shards = shards_in(data)
    require(shards or data.exists(), f"{data} does not exist")
    if shards:
        paths = Strings(path for path, _ in samples_in(shards, hints))
    elif data.is_dir():
        paths = Strings(walk(data))
    else:
        splits = find_any(data, ANY_KIND, hints)
        paths = (splits.get("train") or to_evaluate(splits, data)).inputs
    require(len(paths), f"{data} holds no pictures")
    return paths


def student_for(config: DistillSettings, teacher: Model, photos: Splits[Photos]) -> Model:
    """It has the teacher's labels and preprocessing, or its text tower, so that it can stand in for it."""
    student = (
        _around(config, teacher) if config.model or config.init else narrowed(teacher, config.size, photos.train.inputs)
    )
    if teacher.processor.image == teacher.processor.image.squeezed():  # both must see the same part of a picture
        student.update_card(image=student.processor.image.squeezed())
    set_input(student, config)
    if student.can("match"):
        for name, weight in student.named_parameters():
            weight.requires_grad &= name.startswith("image")
    set_drop_path(image_tower(student), config.drop_path)
    before, after = (sum(each.numel() for each in image_tower(it).parameters()) for it in (teacher, student))
    log.info(f"the student's image tower has {after / 1e6:.1f} M weights, {after / before:.0%} of the teacher's")
    return student


def narrowed(teacher: Model, share: float, paths: Strings) -> Model:
    some = np.array_split(np.random.default_rng(0).permutation(len(paths))[:_PICTURES_TO_NARROW], 8)
    loaded = [Pictures(paths, teacher.processor).load(Draw(indices))[0] for indices in some]
    batches = [teacher.processor.normalize(each["pixels"]) for each in loaded if each]
    require(batches, "the training pictures cannot be read")
    return fewer_units(teacher, share, batches)


def _around(config: DistillSettings, teacher: Model) -> Model:
    tower = image_tower(starting_model(config))
    tower.relabel(teacher.card.label_ids, teacher.card.labels, teacher.card.multi_label)
    if not config.init:
        tower.update_card(image=teacher.card.image)
    if teacher.card.labels:
        return tower
    sides = {"image": tower.config, "embedding_width": teacher.embedding_width, "project_images": True}
    whole = teacher.config if teacher.can("match") else MatcherConfig()
    student = like(teacher, whole.but(**sides), leave="image")
    student.image, student.source = tower, tower.source
    student.update_card(image=tower.card.image)
    return student


def distillation_task(
    student: Model, teacher: Model, photos: Splits[Photos], config: DistillSettings
) -> tuple[Distillation, Data]:
    processor, labelled = student.processor, photos.val.labelled
    train = Pictures(photos.train.inputs, processor, config, start_size=config.start_size)
    val = LabelledPictures(labelled, processor) if labelled else Pictures(photos.val.inputs, processor)
    fast = optimize(teacher.part_for("image"), device=config.device)
    return Distillation(student, fast, config.mixup), photos.as_data(train, val, config.batch_size)
