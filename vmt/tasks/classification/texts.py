"""Training a classifier of texts: its data and starting model."""

from dataclasses import dataclass

import torch

from vmt.base.console import log
from vmt.base.errors import require
from vmt.data.batches import Data
from vmt.data.labelled import Labelled
from vmt.data.sources.texts import LabelledTexts
from vmt.data.splits import LearningHeldOut, Splits, labelled_text_splits, with_held_out
from vmt.data.text_samples import number_languages
from vmt.tasks.classification.objective import Classification, columns_of
from vmt.tasks.text.training import TextSettings, teacher_for, text_model


@dataclass(frozen=True, kw_only=True)
class TextClassifierSettings(LearningHeldOut, TextSettings):
    balance: bool = True
    """Correct the loss for uneven classes, so that the model treats all as equally common."""


def read_text_splits(config: TextSettings) -> Splits[Labelled]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: synthetic numbers in English or German")
        splits = number_languages()
    else:
        splits = labelled_text_splits(config.data, config.val, config.seed, config.hints)
    log.info(f"{len(splits.train.classes):,} classes; {splits.summary('texts')}")
    return splits


def text_classification_task(splits: Splits[Labelled], config: TextClassifierSettings) -> tuple[Classification, Data]:
    model = text_model("classify", config, splits.train.inputs, wrap="both")
    multi_label = splits.train.multi_label or splits.val.multi_label
    require(not (multi_label and config.distill), "--distill takes one label a text")
    model.relabel(splits.train.classes, splits.train.names, multi_label, extend=bool(config.ewc))

    def source(texts: Labelled) -> LabelledTexts:
        return LabelledTexts(model.processor.encode(texts.inputs), torch.from_numpy(texts.labels), model.config.pad_id)

    data = splits.as_data(source(splits.train), source(splits.val), config.batch_size)
    if splits.held_out and config.learn_held_out:
        data.joined = source(with_held_out(splits))
    priors = torch.from_numpy(splits.train.counts()) / len(splits.train) if config.balance else None
    objective = Classification(model, priors=priors, columns=columns_of(model, splits))
    objective.prefers_later = bool(config.init)
    if teacher := teacher_for(config):
        order = splits.train.matched_to(teacher.card.label_ids, teacher.card.labels, "the teacher")
        rows = dict(zip(splits.train.labels[:, 0].tolist(), order.labels[:, 0].tolist(), strict=True))
        objective.teacher_columns = [rows[number] for number in range(len(splits.train.classes))]
        objective.teacher = teacher
    return objective, data
