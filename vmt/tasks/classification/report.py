"""What shows where a classifier goes wrong: scores by class, confusions, the worst mistakes, and calibration."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vmt.base.card import Card
from vmt.base.console import log
from vmt.base.outputs import is_replaceable, report_name, write_csv
from vmt.base.plots import contact_sheet, figure, is_figure, short
from vmt.data.inputs.images import Images
from vmt.data.strings import Strings
from vmt.tasks.classification.calibration import (
    PRECISIONS,
    Threshold,
    advice,
    answers,
    reliability,
    scores_and_answers,
    threshold_for,
)
from vmt.tasks.classification.metrics import multi_hot

_MOST_CLASSES, _MOST_MISTAKES = 30, 24


def write_class_report(
    out: Path, card: Card, logits: Tensor, labels: Tensor, inputs: Strings, one_answer: bool = False
) -> None:
    """`logits` is (samples, classes); `labels` is (samples, most labels), padded with -1.

    With `one_answer`, even a model that scores each label on its own answers with its best one.
    """
    truth = multi_hot(labels, len(card.labels)).bool()
    scores, said = scores_and_answers(logits, card.multi_label, one_answer)

    right, present, claimed = (truth & said).sum(0), truth.sum(0), said.sum(0)
    ratios = right / claimed, right / present, 2 * right / (claimed + present)
    columns = [["" if value.isnan() else f"{value:.4f}" for value in ratio] for ratio in ratios]
    rows = zip(card.label_ids, card.labels, present.tolist(), *columns, strict=True)
    write_csv(out / "classes.csv", ("id", "name", "count", "precision", "recall", "f1"), rows)

    names = [name.split(",")[0] for name in card.labels]
    _plot_confusion(report_name(out / "confusion.png", is_figure), names, truth, said)
    wrong = (truth != said).any(1).nonzero()[:, 0]
    several = card.multi_label and not one_answer
    sureness = ((scores - truth.float()).abs() if several else scores).amax(1)
    worst = wrong[sureness[wrong].argsort(descending=True)].tolist()

    def listed(chosen: Tensor) -> str:
        return "; ".join(names[index] for index in chosen.nonzero()[:, 0]) or "nothing"

    mistakes = [(inputs[row], listed(truth[row]), listed(said[row]), round(float(sureness[row]), 4)) for row in worst]
    write_csv(out / "mistakes.csv", ("input", "is", "said", "score"), mistakes)
    if card.image:
        _plot_mistakes(report_name(out / "mistakes.png", is_figure), mistakes, len(truth), Images(card.image))
    elif is_replaceable(out / "mistakes.png", is_figure):  # of another model
        (out / "mistakes.png").unlink(missing_ok=True)
    _report_calibration(out, *answers(logits, labels, card.multi_label, one_answer))


def _report_calibration(out: Path, scores: Tensor, right: Tensor) -> None:
    found = [threshold_for(precision, scores, right) for precision in PRECISIONS]
    rows = [(it.precision, it.score, round(it.kept / max(len(scores), 1), 4), it.kept, it.right) for it in found]
    write_csv(out / "thresholds.csv", ("precision", "min_score", "share_kept", "kept", "right"), rows)
    for each in found:
        log.info(advice(each, len(scores)))
    _plot_calibration(report_name(out / "calibration.png", is_figure), scores, right, found)


def _plot_calibration(path: Path, scores: Tensor, right: Tensor, thresholds: list[Threshold]) -> None:
    counts, said, found = reliability(scores, right)
    scores, order = scores.sort(descending=True)
    kept = torch.arange(1, len(scores) + 1)
    with figure(path, 1, 2, (4.2, 3.8)) as (left, other):
        left.plot((0, 1), (0, 1), ":", color="grey")
        left.plot(said, found, "o-")
        for count, *place in zip(counts.tolist(), said.tolist(), found.tolist(), strict=True):
            left.annotate(f"{count:,}", place, (0, 5), textcoords="offset points", ha="center", fontsize=7)
        left.set(title="Calibration, with counts of answers", xlabel="score", ylabel="share right", ylim=(-0.02, 1.08))
        other.plot(scores, right[order].cumsum(0) / kept, drawstyle="steps-pre", label="precision")
        other.plot(scores, kept / len(kept), drawstyle="steps-pre", label="share kept")
        for each, style in zip(thresholds, ("--", ":"), strict=True):
            if each.score is not None:
                other.axvline(each.score, color="grey", linestyle=style, label=f"{each.precision:.0%} precision")
        other.set(title="Answers that reach a score", xlabel="--min-score", ylim=(-0.02, 1.08))
        other.legend(loc="lower left")


def _plot_confusion(path: Path, names: list[str], truth: Tensor, said: Tensor) -> None:
    """With several labels a picture, the cells off the diagonal count only labels that were wrongly said."""
    errors = (truth != said).sum(0)
    shown = errors.argsort(descending=True, stable=True)[:_MOST_CLASSES].sort().values
    truth, said = truth[:, shown], said[:, shown]
    with torch.autocast("cpu", enabled=False):
        counts = (truth.float().T @ (said & ~truth).float() + (truth & said).sum(0).diag()).long().numpy()
    shares = counts / truth.sum(0).clamp(min=1).numpy()[:, None]
    side = 3 + 0.3 * len(shown)
    with figure(path, 1, 1, (side, side)) as (axis,):
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        ticks = [short(names[index]) for index in shown]
        axis.set_xticks(range(len(shown)), ticks, rotation=45, ha="right")
        axis.set_yticks(range(len(shown)), ticks)
        part = f": the {len(shown)} classes with most errors" if len(shown) < len(names) else ""
        axis.set(title=f"Confusion matrix{part}", xlabel="predicted", ylabel="true")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axis.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)


def _plot_mistakes(out: Path, mistakes: list[tuple[str, str, str, float]], count: int, kind: Images) -> None:
    panels = [
        (kind.seen(path), f"is {short(truth, 20)}\nsaid {short(said, 20)} ({score:.0%})\n{short(Path(path).name, 24)}")
        for path, truth, said, score in mistakes[:_MOST_MISTAKES]
    ]
    order = "; the surest first, as the model saw them" * bool(panels)
    contact_sheet(out, panels, f"{len(mistakes):,} of {count:,} wrong{order}")
