"""`vmt eval`."""

from collections.abc import Iterator
from pathlib import Path

from vmt.apps.commands.common import (
    ModelFlags,
    print_json,
    print_table,
)
from vmt.data.formats.hints import NO_HINTS, Hints


def evaluate(
    data: Path,
    /,
    flags: ModelFlags,
    labels: str | None = None,
    templates: list[str] | None = None,
    captions: bool = False,
    report: Path | None = None,
    hints: Hints = NO_HINTS,
) -> int:
    """Score a model: accuracy (zero-shot, if it has a text tower), recall or BLEU on captions, or mAP on boxes.

    Args:
        data: Class folders, a label table, captions, boxes, or a run's held-out.csv. Of splits, validation is used.
        labels: For zero-shot: `imagenet` or a file of labels. By default, the data's own class names.
        templates: For zero-shot: prompts with {} for the label, or the sets `simple` and `imagenet`.
        captions: Of a table that has both labels and captions, use the captions.
        report: A folder for scores by class, the confusion matrix, mistakes and calibration; or for sample boxes.
        hints: For data that could be read in more than one way.
    """
    from vmt.apps import evaluation

    request = evaluation.Request(data, hints, labels, templates, captions, report)
    found = evaluation.score(request, flags.model, flags.mode, flags.device)
    if flags.json:
        print_json(found.scores)
    else:
        print_table(("measure", "value"), _score_rows(found.scores))
    return int(found.failed > 0)


def _score_rows(scores: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in scores.items():
        if isinstance(value, dict):
            yield from _score_rows(value, f"{name.replace('_', ' ')}, recall at ")
        elif prefix or name in ("top1", "top5", "exact", "mAP", "calibration_error") or name.startswith("AP"):
            yield prefix + name, f"{value:.1%}"
        else:
            yield name, format(value, ".1f" if name == "bleu" else ".4g" if isinstance(value, float) else ",")
