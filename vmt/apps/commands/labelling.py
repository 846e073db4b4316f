"""`vmt classify` and `vmt zero-shot`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from vmt.apps.commands.common import (
    ModelFlags,
    listed_paths,
    pictures_in,
    print_results,
    with_lines,
    with_progress,
)
from vmt.base.console import log
from vmt.base.errors import require
from vmt.data.formats.hints import NO_HINTS, Hints

if TYPE_CHECKING:
    from vmt.apps.classifier import Result


def classify(
    inputs: list[str], /, flags: ModelFlags, top: int = 5, input: Path | None = None, encoding: str = "utf-8"
) -> int:
    """Label pictures, or text. The default model is a ViT-S/16 that knows ImageNet's 1,000 classes.

    Args:
        inputs: Pictures and folders of them; or, for a model of text, texts.
        top: Labels for each.
        input: A file with more inputs, one on each line; - is standard input.
        encoding: That of --input, if it has no byte-order mark.
    """
    inputs = with_lines(inputs, input, encoding)
    require(inputs, "name at least one picture, folder or text")
    from vmt.apps.classifier import DEFAULT_MODEL, Classifier

    classifier = Classifier(flags.model or DEFAULT_MODEL, flags.mode, flags.device)
    if classifier.runner.model.inputs == ("text",):
        return _print_labels(classifier.stream(inputs, top), flags.json, key="input")
    paths = listed_paths(inputs)
    if classifier.card.other_inputs:
        return _print_labels(classifier.stream(paths, top), flags.json)
    return _print_labels(with_progress(classifier.stream(pictures_in(paths), top), paths, "classifying"), flags.json)


def zero_shot(
    paths: list[str],
    /,
    flags: ModelFlags,
    labels: list[str],
    templates: list[str] | None = None,
    top: int = 5,
    multi_label: bool = False,
    allow_none: bool = False,
    threshold: float | None = None,
    examples: Path | None = None,
    save: Path | None = None,
    hints: Hints = NO_HINTS,
) -> int:
    """Label pictures with any words. The default model is SigLIP B/16.

    Args:
        paths: Pictures, and folders of them.
        labels: The labels; or one file with a label on each line; or `imagenet`.
        templates: Prompts with {} for the label, or the sets `simple` and `imagenet`.
        top: The most labels for each picture.
        multi_label: Score each label on its own, and give all that fit, up to --top.
        allow_none: Answer "none of these" where no label fits.
        threshold: How well a label must fit, from 0 to 1, in place of the measured default.
        examples: Class folders with a few pictures of each label, to sharpen them.
        save: Write a plain classifier's folder, for `vmt classify --model`.
        hints: For a file of labels, or a table of examples, that could be read in more than one way.
    """
    pictures = pictures_in(paths) if paths or not save else None
    if save:
        from vmt.hub.folder import check_folder

        check_folder(save)
    if len(labels) == 1 and "," in labels[0] and not Path(labels[0]).is_file():
        log.warning(f"{labels[0]!r} counts as one label; spaces, not commas, part several")
    from vmt.apps.embedder import DEFAULT_MODEL
    from vmt.apps.zero_shot import ZeroShotClassifier, read_examples

    named = len(labels) == 1 and (labels[0] == "imagenet" or labels[0].endswith(".txt") or Path(labels[0]).is_file())
    classifier = ZeroShotClassifier(
        labels[0] if named else labels,
        flags.model or DEFAULT_MODEL,
        templates,
        flags.mode,
        flags.device,
        multi_label=multi_label,
        allow_none=allow_none,
        threshold=threshold,
        examples=examples and read_examples(examples, hints),
        encoding=hints.encoding,
    )
    if save:
        classifier.save(save)
        log.info(f"saved the classifier in {save}")
    if pictures is None:
        return 0
    return _print_labels(with_progress(classifier.stream(pictures, top), paths, "classifying"), flags.json)


def _print_labels(results: Iterable["Result"], json: bool, key: str = "path") -> int:
    def line(result: "Result") -> dict[str, object]:
        return {"labels": [{"label": each.label, "score": each.score} for each in result.labels]}

    def rows(result: "Result") -> list[tuple[str, ...]]:
        return [(f"{each.score:7.2%}", each.label) for each in result.labels]

    return print_results(results, json, line, {"score": 7, "label": 36}, rows, key)
