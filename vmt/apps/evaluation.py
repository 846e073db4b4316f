"""Scoring a model on labelled data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from vmt.apps.captioner import Captioner
from vmt.apps.classifier import DEFAULT_MODEL as CLASSIFIER
from vmt.apps.classifier import Classifier
from vmt.apps.detector import DEFAULT_MODEL as DETECTOR
from vmt.apps.detector import Detector
from vmt.apps.embedder import DEFAULT_MODEL as TWO_TOWERS
from vmt.apps.embedder import Embedder
from vmt.apps.prompts import Labels, read_labels, read_templates
from vmt.apps.runner import Runner
from vmt.apps.zero_shot import zero_shot_model
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, require
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.formats.corpora import read_labelled_texts
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.formats.recognise import ANY_KIND, find_any
from vmt.data.formats.shards import shards_in
from vmt.data.formats.split_names import to_evaluate
from vmt.data.labelled import Labelled
from vmt.infer.optimize import Mode
from vmt.models.base import Model
from vmt.models.clip import CLIP
from vmt.models.detr import DETR
from vmt.models.flamingo import Flamingo
from vmt.tasks.captioning.metrics import caption_scores, references
from vmt.tasks.classification.metrics import accuracy, mean_average_precision, recall
from vmt.tasks.detection.metrics import coco_scores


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
    read, labels = best[:, 0] >= 0, torch.from_numpy(data.labels)
    require(read.any(), "none of the pictures could be read")
    scores: dict[str, object] = {"count": int(read.sum()), **accuracy(best[read], labels[read])}
    if every is not None:
        scores["mAP"] = mean_average_precision(every[read], labels[read])
    return Evaluation(scores, int((~read).sum()))


def evaluate_captions(embedder: Embedder, data: Captioned) -> Evaluation:
    """`count` is of pictures. Unreadable ones are logged, and left out with their captions."""
    texts = embedder.texts(list(data.captions))
    images = embedder.images(track(data.paths, "evaluating", "pictures", len(data)), keep_going=True)
    read = images[:, 0].isfinite()
    require(read.any(), "none of the pictures could be read")
    found = recall(images, texts, torch.from_numpy(data.pairs), read)
    return Evaluation({"count": int(read.sum()), **found}, int((~read).sum()))


def evaluate_boxes(detector: Detector, data: Boxed) -> Evaluation:
    """COCO's scores. Unreadable pictures and broken annotations are logged and left out."""
    data, found = data.matched_to(detector.labels, "the model"), {}
    for fault in data.faults:
        log.warning(f"left out {fault}")
    for index, (_, rows) in enumerate(track(detector.rows(data.paths), "evaluating", "pictures", len(data))):
        if isinstance(rows, UnreadableFile):
            log.warning(str(rows))
        else:
            found[index] = rows
    require(found, "none of the pictures could be read")
    return Evaluation({"count": len(found), **coco_scores(data, found)}, len(data) - len(found))


def evaluate_writing(captioner: Captioner, data: Captioned) -> Evaluation:
    """`count` is of texts written: one for each picture, or for each question about it."""
    right, texts, wanted = references(data), [], []
    results = captioner.stream((data.paths[picture] for picture, _ in right), (question for _, question in right))
    for result, each in zip(track(results, "evaluating", "pictures", len(right)), right.values(), strict=True):
        if result.error:
            log.warning(result.error)
        else:
            texts.append(result.text)
            wanted.append(each)
    require(texts, "none of the pictures could be read")
    return Evaluation({"count": len(texts), **caption_scores(texts, wanted)}, len(right) - len(texts))


def evaluate(
    data: Path,
    model: str | None,
    mode: Mode,
    device: str,
    labels: Labels | None,
    templates: list[str] | None,
    captions: bool = False,
    hints: Hints = NO_HINTS,
) -> Evaluation:
    """mAP on boxes; recall or BLEU on captions; on classes, a classifier's accuracy, or zero-shot accuracy."""
    prompted = labels is not None or templates is not None
    require(shards_in(data) or data.exists(), f"{data} does not exist")
    runner = Runner(model, mode, device) if model else None
    if runner and runner.model.card.image is None:
        return evaluate_classes(Classifier(runner.model, mode, device), read_labelled_texts(data, hints))
    kinds = [Captioned] if captions else [Labelled] if prompted else _kinds_for(runner.model if runner else None)
    samples = to_evaluate(find_any(data, kinds, hints), data)
    usual = {Boxed: DETECTOR, Captioned: TWO_TOWERS, Labelled: TWO_TOWERS if prompted else CLASSIFIER}
    runner = runner or Runner(usual[type(samples)], mode, device)
    chosen = runner.model
    require(not prompted or isinstance(samples, Labelled), "--labels and --templates are for zero-shot classification")
    if isinstance(samples, Boxed):
        return evaluate_boxes(Detector(chosen, mode, device), samples)
    if isinstance(samples, Captioned):
        if isinstance(chosen, Flamingo):
            return evaluate_writing(Captioner(chosen, mode, device), samples)
        return evaluate_captions(Embedder(runner), samples)
    if prompted or isinstance(chosen, CLIP):
        spoken = (name.split(",")[0].replace("_", " ") for name in samples.names)
        named = read_labels(labels or dict(zip(samples.classes, spoken, strict=True)), hints.encoding)
        samples = samples.matched_to(list(named), list(named.values()), "the list of labels")
        chosen = zero_shot_model(Embedder(runner), named, templates and read_templates(templates))
    return evaluate_classes(Classifier(chosen, mode, device), samples)


def _kinds_for(model: Model | None) -> Sequence[type]:
    """What a model can be scored on."""
    if model is None:
        return ANY_KIND
    if isinstance(model, DETR):
        return [Boxed]
    return (
        [Captioned] if isinstance(model, Flamingo) else [Labelled, Captioned] if isinstance(model, CLIP) else [Labelled]
    )
