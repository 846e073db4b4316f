"""Scoring a model on labelled data."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vmt.apps.captioning.captioner import Captioner
from vmt.apps.classifier import DEFAULT_MODEL as CLASSIFIER
from vmt.apps.classifier import Classifier
from vmt.apps.detector import DEFAULT_MODEL as DETECTOR
from vmt.apps.detector import Detector
from vmt.apps.embedder import MATCHING_MODEL as TWO_TOWERS
from vmt.apps.embedder import Embedder
from vmt.apps.held_out import HeldOut
from vmt.apps.prompts import Labels, read_labels, read_templates
from vmt.apps.runner import Runner
from vmt.apps.zero_shot import two_tower_model, zero_shot_model
from vmt.base.console import log, track
from vmt.base.errors import UnreadableFile, choose, require
from vmt.base.files import PathLike
from vmt.base.outputs import check_writable, write_report
from vmt.data.boxed import Boxed
from vmt.data.captioned import Captioned
from vmt.data.formats.corpora import find_labelled_texts
from vmt.data.formats.hints import NO_HINTS, Hints
from vmt.data.formats.recognise import ANY_KIND, find_any
from vmt.data.formats.shards import shards_in
from vmt.data.formats.split_names import to_evaluate
from vmt.data.io.walk import subfolders
from vmt.data.labelled import Labelled
from vmt.infer.optimize import Mode
from vmt.models.base import Model
from vmt.tasks.captioning.metrics import caption_scores, references
from vmt.tasks.classification.calibration import answers, calibration_error
from vmt.tasks.classification.metrics import accuracy, mean_average_precision
from vmt.tasks.classification.report import write_class_report
from vmt.tasks.contrastive.metrics import recall
from vmt.tasks.detection.metrics import coco_scores
from vmt.tasks.detection.report import threshold_of, write_box_report

_NO_REPORT = "--report is for labels and boxes, and these data have captions"


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, object]
    failed: int = 0
    """The number of inputs that could not be read."""


@dataclass(frozen=True)
class Request:
    """What `vmt eval` was asked, beside the model."""

    data: Path
    hints: Hints = NO_HINTS
    labels: Labels | None = None
    templates: list[str] | None = None
    captions: bool = False
    report: Path | None = None
    """A folder for what shows where the model goes wrong."""
    held_out: HeldOut | None = None
    """Which of the data's samples to score, if they are those that a run held out."""
    found: Any = None
    """The samples, if they have been read."""

    @property
    def prompted(self) -> bool:
        return self.labels is not None or self.templates is not None

    def samples(self, *kinds: type) -> Any:
        """The split to evaluate on, as one of these kinds of data."""
        if self.found is not None:
            return self.found
        wanted = [Captioned] if self.captions and Captioned in kinds else kinds
        return self.chosen(find_any(self.data, wanted, self.hints))

    def chosen(self, splits: dict[str, Any]) -> Any:
        return self.held_out.among(splits["train"]) if self.held_out else to_evaluate(splits, self.data)


def evaluate_classes(classifier: Classifier, data: Labelled, report: Path | None = None) -> Evaluation:
    """Unreadable pictures are logged and left out of the count."""
    card = classifier.card
    data = data.matched_to(card.label_ids, card.labels, "the model")
    best = torch.full((len(data), min(5, len(card.labels))), -1)
    several = card.multi_label and data.multi_label
    every = torch.zeros(len(data), len(card.labels)) if several or report else None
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
    if every is not None and several:
        scores["mAP"] = mean_average_precision(every[read], labels[read])
    if every is not None and report:
        logits, labels, names = every[read], labels[read], data.inputs.take(read.nonzero()[:, 0].numpy())
        scores["calibration_error"] = calibration_error(*answers(logits, labels, card.multi_label, not several))
        write_class_report(report, card, logits, labels, names, one_answer=not several)
    return Evaluation(scores, int((~read).sum()))


def evaluate_captions(embedder: Embedder, data: Captioned) -> Evaluation:
    """`count` is of pictures. Unreadable ones are logged, and left out with their captions."""
    texts = embedder.texts(list(data.captions))
    images = embedder.images(track(data.paths, "evaluating", "pictures", len(data)), keep_going=True)
    read = images[:, 0].isfinite()
    require(read.any(), "none of the pictures could be read")
    found = recall(images, texts, torch.from_numpy(data.pairs), read)
    return Evaluation({"count": int(read.sum()), **found}, int((~read).sum()))


def evaluate_boxes(detector: Detector, data: Boxed, report: Path | None = None) -> Evaluation:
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
    if report:
        write_box_report(report, data, found, threshold_of(detector.runner.model.card))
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


def _classifier(runner: Runner, request: Request) -> Evaluation:
    classifier = Classifier(runner)
    require(not request.captions, f"{runner.name} has no text tower, so it cannot be scored on captions")
    if runner.model.inputs == ("text",):
        texts = request.chosen(find_labelled_texts(request.data, request.hints))
        return evaluate_classes(classifier, texts, request.report)
    if runner.model.card.other_inputs:  # a folder for each class
        files_in, data = runner.model.processor.reader.files_in, request.data
        pairs = ((path, name) for name in subfolders(data) for path in files_in(data / name))
        return evaluate_classes(classifier, Labelled.from_pairs(pairs), request.report)
    return evaluate_classes(classifier, request.samples(Labelled), request.report)


def _two_towers(runner: Runner, request: Request) -> Evaluation:
    two_tower_model(embedder := Embedder(runner))  # another model is refused before the data is read
    kinds = [Labelled] if request.prompted else [Labelled, Captioned]
    if isinstance(samples := request.samples(*kinds), Captioned):
        require(not request.report, _NO_REPORT)
        return evaluate_captions(embedder, samples)
    spoken = (name.split(",")[0].replace("_", " ") for name in samples.names)
    named = read_labels(request.labels or dict(zip(samples.classes, spoken, strict=True)), request.hints.encoding)
    samples = samples.matched_to(list(named), list(named.values()), "the list of labels")
    model = zero_shot_model(embedder, named, request.templates and read_templates(request.templates))
    return evaluate_classes(Classifier(model, runner.mode, str(runner.device)), samples, request.report)


def _detector(runner: Runner, request: Request) -> Evaluation:
    return evaluate_boxes(Detector(runner), request.samples(Boxed), request.report)


def _captioner(runner: Runner, request: Request) -> Evaluation:
    require(not request.report, _NO_REPORT)
    return evaluate_writing(Captioner(runner), request.samples(Captioned))


EVALUATORS: dict[str, Callable[[Runner, Request], Evaluation]] = {
    "classify": _classifier,
    "match": _two_towers,
    "detect": _detector,
    "caption": _captioner,
}
"""How a model with each ability is scored. A task of your own adds its entry."""


def evaluate(
    model: PathLike | Model | None,
    data: PathLike,
    mode: Mode = "balanced",
    device: str = "auto",
    *,
    report: PathLike | None = None,
    labels: Labels | None = None,
    templates: list[str] | None = None,
    captions: bool = False,
    **hints: Any,
) -> dict[str, Any]:
    """Give the scores that `vmt eval` prints. The keywords are its flags, such as `report` or `encoding`.

    `data` is labelled data, or a run's `held-out.csv`. Unreadable pictures are logged, and left out of `count`.
    """
    for name in hints:
        choose("keyword", name, dict.fromkeys(("report", "labels", "templates", "captions", *vars(Hints()))))
    folder = None if report is None else Path(report).expanduser()
    request = Request(Path(data).expanduser(), Hints.of(**hints), labels, templates, captions, folder)
    return score(request, model, mode, device).scores


def score(request: Request, model: PathLike | Model | None, mode: Mode, device: str) -> Evaluation:
    """Score the model by the first of its abilities that has an evaluator. Without one, the data chooses a default."""
    require(shards_in(request.data) or request.data.exists(), f"{request.data} does not exist")
    require(not (request.prompted and request.captions), "--labels and --templates are for zero-shot classification")
    if request.report:
        check_writable(request.report)
        is_run = (request.report / "run.json").exists()
        require(
            not is_run, f"{request.report} has its run's own reports; choose a folder such as {request.report / 'test'}"
        )
    if held_out := HeldOut.listed_in(request.data):
        model = held_out.fair_model(model)
        request = replace(request, data=held_out.data, hints=held_out.hints, held_out=held_out)
    if model is None:
        samples = request.samples(*([Labelled] if request.prompted else ANY_KIND))
        usual = {Boxed: DETECTOR, Captioned: TWO_TOWERS, Labelled: TWO_TOWERS if request.prompted else CLASSIFIER}
        model, request = usual[type(samples)], replace(request, found=samples)
    runner = Runner(model, mode, device)
    abilities = ["match"] if request.prompted else [each for each in runner.model.abilities if each in EVALUATORS]
    scored = "it scores models that classify, match pictures with text, detect or caption"
    require(
        abilities,
        f"{runner.name} is of the family {runner.model.config.family!r}, which `vmt eval` cannot score; {scored}",
    )
    evaluation = EVALUATORS[abilities[0]](runner, request)
    if request.report:
        write_report(request.report / "scores.json", json.dumps(evaluation.scores, indent=1).encode() + b"\n")
        log.info(f"the report is in {request.report}")
    return evaluation
