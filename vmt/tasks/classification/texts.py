"""Training a classifier of texts: its data and starting model."""

import torch

from vmt.base.console import log
from vmt.base.errors import require
from vmt.data.batches import Data
from vmt.data.labelled import Labelled
from vmt.data.sources.texts import LabelledTexts
from vmt.data.splits import Splits, labelled_text_splits
from vmt.data.text_samples import number_languages
from vmt.tasks.classification.objective import Classification, columns_of
from vmt.tasks.text.training import TextSettings, teacher_for, text_model


def read_text_splits(config: TextSettings) -> Splits[Labelled]:
    if config.data is None:
        log.info("no --data, so training on the built-in sample: synthetic numbers in English or German")
        splits = number_languages()
    else:
        splits = labelled_text_splits(config.data, config.val, config.seed, config.hints)
    log.info(f"{len(splits.train.classes):,} classes; {splits.summary('texts')}")
    return splits


def text_classification_task(splits: Splits[Labelled], config: TextSettings) -> tuple[Classification, Data]:
    model = text_model("classify", config, splits.train.inputs, wrap="both")
    multi_label = splits.train.multi_label or splits.val.multi_label
    require(not (multi_label and config.distill), "--distill takes one label a text")
    model.relabel(splits.train.classes, splits.train.names, multi_label, extend=bool(config.ewc))
    train, val = (
        LabelledTexts(model.processor.encode(each.inputs), torch.from_numpy(each.labels), model.config.pad_id)
        for each in (splits.train, splits.val)
    )
    counts = torch.from_numpy(splits.train.counts())
    objective = Classification(model, priors=counts / len(splits.train), columns=columns_of(model, splits))
    if teacher := teacher_for(config):
        order = splits.train.matched_to(teacher.card.label_ids, teacher.card.labels, "the teacher")
        rows = dict(zip(splits.train.labels[:, 0].tolist(), order.labels[:, 0].tolist(), strict=True))
        columns = [rows[number] for number in range(len(splits.train.classes))]
        objective.teacher = lambda ids: teacher(ids)[:, columns]
    return objective, splits.as_data(train, val, config.batch_size)
