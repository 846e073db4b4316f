"""`vmt classify` and `vmt zero-shot`."""

import csv
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
from vmt.base.errors import require, some
from vmt.base.outputs import check_writable, inert, write_csv
from vmt.data.formats.hints import NO_HINTS, Hints

if TYPE_CHECKING:
    from vmt.apps.classifier import Classifier, Result


@dataclass(frozen=True)
class AnswerFlags:
    top: int = 5
    """The most labels for each input."""
    min_score: float | None = None
    """Leave out labels that score below this, from 0 to 1. An input that is left with none is "unsure"."""
    csv: list[str] | None = None
    """Print CSV with a row for each input or, given a name that ends in .csv, write it there."""
    sort_into: Path | None = None
    """A folder in which each file gets a hard link, under its label. Nothing is moved or overwritten."""
    copy: bool = False
    """With --sort-into, make copies and not links."""

    @property
    def table(self) -> Path | None:
        return Path(self.csv[0]) if self.csv and self.csv[0].lower().endswith(".csv") else None

    def checked(self, inputs: list[str], json: bool) -> list[str]:
        """All the inputs, of which some may have been typed after --csv."""
        require(not (json and self.csv is not None and not self.table), "give --json or --csv, not both")
        require(self.sort_into or not self.copy, "--copy goes with --sort-into")
        for folder in filter(None, (self.sort_into, self.table and self.table.parent)):
            check_writable(folder)
        return [*inputs, *(self.csv or [])[bool(self.table) :]]


def classify(
    inputs: list[str], /, flags: ModelFlags, answers: AnswerFlags, input: Path | None = None, encoding: str = "utf-8"
) -> int:
    """Label pictures, or text. The default model is a ViT-S/16 that knows ImageNet's 1,000 classes.

    Args:
        inputs: Pictures and folders of them; or, for a model of text, texts.
        input: A file with more inputs, one on each line; - is standard input.
        encoding: That of --input, if it has no byte-order mark.
    """
    inputs = with_lines(answers.checked(inputs, flags.json), input, encoding)
    require(inputs, "name at least one picture, folder or text")
    from vmt.apps.classifier import DEFAULT_MODEL, Classifier

    classifier = Classifier(flags.model or DEFAULT_MODEL, flags.mode, flags.device)
    if classifier.runner.model.inputs == ("text",):
        require(not answers.sort_into, "--sort-into sorts files, and this model reads text")
        results = classifier.stream(inputs, answers.top, answers.min_score or 0)
        return _deliver(classifier, results, answers, flags.json, key="input")
    card = classifier.card
    several = card.multi_label and (card.threshold is not None or not classifier.runner.model.labels_from_text)
    return _label_files(classifier, listed_paths(inputs), answers, flags.json, several)


def zero_shot(
    paths: list[str],
    /,
    flags: ModelFlags,
    answers: AnswerFlags,
    labels: list[str],
    templates: list[str] | None = None,
    multi_label: bool = False,
    allow_none: bool = False,
    threshold: float | None = None,
    examples: Path | None = None,
    save: Path | None = None,
    hints: Hints = NO_HINTS,
) -> int:
    """Label pictures with any words. The default model is the multilingual SigLIP 2 B/16.

    Args:
        paths: Pictures, and folders of them.
        labels: The labels; or one file with a label on each line; or `imagenet`.
        templates: Prompts with {} for the label, or the sets `simple` and `imagenet`.
        multi_label: Score each label on its own, and give all that fit, up to --top.
        allow_none: Answer "none of these" where no label fits.
        threshold: How well a label must fit, from 0 to 1, in place of the measured default.
        examples: Class folders with a few pictures of each label, to sharpen them.
        save: Write a plain classifier's folder, for `vmt classify --model`.
        hints: For a file of labels, or a table of examples, that could be read in more than one way.
    """
    paths = answers.checked(paths, flags.json)
    if paths or not save:
        pictures_in(paths)  # refused before the model loads
    if save:
        from vmt.hub.folder import check_folder

        check_folder(save)
    if len(labels) == 1 and "," in labels[0] and not Path(labels[0]).is_file():
        log.warning(f"{labels[0]!r} counts as one label; spaces, not commas, part several")
    from vmt.apps.embedder import MATCHING_MODEL
    from vmt.apps.zero_shot import ZeroShotClassifier, read_examples

    named = len(labels) == 1 and (labels[0] == "imagenet" or labels[0].endswith(".txt") or Path(labels[0]).is_file())
    classifier = ZeroShotClassifier(
        labels[0] if named else labels,
        flags.model or MATCHING_MODEL,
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
    return _label_files(classifier, paths, answers, flags.json, multi_label) if paths else 0


def _label_files(classifier: "Classifier", paths: list[str], answers: AnswerFlags, json: bool, several: bool) -> int:
    files: Iterable[str] = paths if classifier.card.other_inputs else pictures_in(paths)
    least = answers.min_score or 0
    if answers.sort_into:
        folder = answers.sort_into.resolve()
        sources = {Path(path).resolve() for path in paths}
        require(folder not in sources, f"--sort-into needs a folder of its own, such as {answers.sort_into / 'sorted'}")
        if not sources.isdisjoint(folder.parents):  # or its links would be sorted again
            files = (path for path in files if folder not in Path(path).resolve().parents)
        if several and classifier.card.threshold is None and answers.min_score is None:
            least = 0.5
    results = with_progress(classifier.stream(files, answers.top, least), paths, "classifying", not answers.table)
    return _deliver(
        classifier, _sorting(classifier, results, answers, several) if answers.sort_into else results, answers, json
    )


def _sorting(
    classifier: "Classifier", results: Iterable["Result"], answers: AnswerFlags, several: bool
) -> Iterator["Result"]:
    from vmt.apps.sorting import Sorter

    sorter = Sorter(answers.sort_into or Path(), classifier.card, several, answers.copy)
    for result in results:
        if not result.error:
            sorter.add(result)
        yield result
    counts = (f"{name} {count:,}" for name, count in sorter.counts.most_common())
    log.info(f"sorted into {answers.sort_into}: {some(counts, 12) or 'nothing'}")


def _deliver(
    classifier: "Classifier", results: Iterable["Result"], answers: AnswerFlags, json: bool, key: str = "path"
) -> int:
    from vmt.apps.classifier import UNSURE

    if answers.csv is not None:
        results = list(results) if json else results
        status = _as_csv(
            results, min(answers.top, len(classifier.card.labels)), answers.table, key, classifier.gives_fit
        )
        if not json:
            return status

    def rows(result: "Result") -> list[tuple[str, ...]]:
        cells = [(f"{each.score:7.2%}", each.label) for each in result.labels] or [("", UNSURE)]
        if result.fit is None:
            return list(cells)
        return [(*row, "" if rank else f"{result.fit:4.0%}") for rank, row in enumerate(cells)]

    columns = {"score": 7, "label": 36} | ({"fit": 4} if classifier.gives_fit else {})
    return print_results(results, json, columns, rows, key)


def _as_csv(results: Iterable["Result"], top: int, table: Path | None, key: str, fit: bool) -> int:
    later = (f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "score"))
    columns, failed = ["label", "score", *later, *["fit"] * fit, "error"], []

    def cells(result: "Result") -> list[object]:
        if result.error:
            log.error(result.error)
            failed.append(result.path)
        values = map(result.rows()[0].get, columns)
        return [result.path, *(round(each, 6) if isinstance(each, float) else each for each in values)]

    if table:
        rows = list(map(cells, results))
        require(len(failed) < len(rows), f"no input could be read, so {table} is not written")
        write_csv(table, [key, *columns], rows)
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([key, *columns])
        writer.writerows(map(inert, cells(result)) for result in results)
    return int(bool(failed))
