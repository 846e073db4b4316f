"""Scoring a model on labelled data."""

from dataclasses import dataclass
from pathlib import Path

import torch

from vmt.apps.classifier import DEFAULT_MODEL as CLASSIFIER
from vmt.apps.classifier import Classifier
from vmt.apps.embedder import DEFAULT_MODEL as TWO_TOWERS
from vmt.apps.embedder import Embedder
from vmt.apps.prompts import Labels, read_labels, read_templates
from vmt.apps.zero_shot import zero_shot_model
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, require
from vmt.data.captioned import Captioned, has_captions, read_captioned
from vmt.data.corpora import read_labelled_texts
from vmt.data.labelled import Labelled
from vmt.data.layouts import read_labelled
from vmt.data.shards import shards_in
from vmt.infer.metrics import accuracy, mean_average_precision, recall
from vmt.infer.optimize import Mode
from vmt.models.clip import CLIP


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, object]
    failed: int


def evaluate_classes(classifier: Classifier, data: Labelled) -> Evaluation:
    """Unreadable pictures are logged and left out of the count."""
    card = classifier.card
    data = data.matched_to(card.label_ids, card.labels, "the model")
    best = torch.full((len(data), min(5, len(card.labels))), -1)
    every = torch.zeros(len(data), len(card.labels)) if card.multi_label and data.multi_label else None
    for index, (_, row) in enumerate(track(classifier.logits(data.inputs), "evaluating", "inputs", len(data))):
        if isinstance(row, UnreadableFile):
            log.warning(str(row))
            continue
        best[index] = row.topk(best.shape[1]).indices
        if every is not None:
            every[index] = row
    read = best[:, 0] >= 0
    require(read.any(), "none of the pictures could be read")
    scores: dict[str, object] = {"count": int(read.sum()), **accuracy(best[read], data.labels[read])}
    if every is not None:
        scores["mAP"] = mean_average_precision(every[read], data.labels[read])
    return Evaluation(scores, int((~read).sum()))


def evaluate_captions(embedder: Embedder, data: Captioned) -> Evaluation:
    """`count` is of pictures. Unreadable ones are logged, and left out with their captions."""
    texts = embedder.texts(list(data.captions))
    images = embedder.images(track(data.paths, "evaluating", "pictures", len(data)))
    read = images.any(1)
    require(read.any(), "none of the pictures could be read")
    found = recall(images, texts, data.pairs[read[data.pairs[:, 0]]])
    return Evaluation({"count": int(read.sum()), **found}, int((~read).sum()))


def evaluate(
    data: Path, model: str | None, mode: Mode, device: str, labels: Labels | None, templates: list[str] | None
) -> Evaluation:
    """Recall on captions; on classes, a classifier's accuracy or a two-tower model's zero-shot accuracy."""
    prompted = labels is not None or templates is not None
    require(shards_in(data) or data.exists(), f"{data} does not exist")
    captions = has_captions(data)
    embedder = Embedder(model or (TWO_TOWERS if prompted or captions else CLASSIFIER), mode, device)
    chosen = embedder.runner.model
    if chosen.card.image is None:
        return evaluate_classes(Classifier(chosen, mode, device), read_labelled_texts(data))
    if captions:
        require(not prompted, f"{data} has captions, so --labels and --templates do not apply")
        return evaluate_captions(embedder, read_captioned(data))
    labelled = read_labelled(data)
    if prompted or isinstance(chosen, CLIP):
        spoken = (name.split(",")[0].replace("_", " ") for name in labelled.names)
        named = read_labels(labels or dict(zip(labelled.classes, spoken, strict=True)))
        labelled = labelled.matched_to(list(named), list(named.values()), "the list of labels")
        chosen = zero_shot_model(embedder, named, templates and read_templates(templates))
    return evaluate_classes(Classifier(chosen, mode, device), labelled)
