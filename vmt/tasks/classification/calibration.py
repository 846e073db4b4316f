"""Making scores mean what they say, and finding the scores above which answers can be trusted."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.tasks.classification.metrics import multi_hot

PRECISIONS = (0.95, 0.99)
_MOST_LOGITS = 2_000_000
_PRIOR_SPREAD = 0.5
_BINS = 10


class Threshold(NamedTuple):
    precision: float
    """The share of right answers that was asked for."""
    score: float | None
    """The least score that gives it, if any does and there are enough answers to show that."""
    kept: int
    right: int


def fit_temperature(logits: Tensor, labels: Tensor, multi_label: bool) -> float:
    """What to divide the logits by, so that the labels are likeliest (Guo et al. 2017). It changes no answer.

    A prior holds it near 1, or a few pictures that are all right would ask for certainty.
    """
    every = 1 + logits.numel() // _MOST_LOGITS
    logits, targets = logits[::every].nan_to_num(), multi_hot(labels[::every], logits.shape[1])
    criterion: Any = F.binary_cross_entropy_with_logits if multi_label else F.cross_entropy

    def surprise(temperature: float) -> float:
        prior = (math.log(temperature) / _PRIOR_SPREAD) ** 2 / 2
        return criterion(logits / temperature, targets, reduction="sum").item() + prior

    with torch.autocast("cpu", enabled=False):
        return min((2 ** (step / 8) for step in range(-40, 25)), key=surprise)


def scores_and_answers(logits: Tensor, multi_label: bool, one_answer: bool = False) -> tuple[Tensor, Tensor]:
    """The scores that a classifier gives, and a mask of its answers: the best label, or all that reach a half."""
    scores = logits.sigmoid() if multi_label else logits.softmax(1)
    if multi_label and not one_answer:
        return scores, logits > 0
    return scores, multi_hot(logits.argmax(1, keepdim=True), logits.shape[1]).bool()


def answers(logits: Tensor, labels: Tensor, multi_label: bool, one_answer: bool = False) -> tuple[Tensor, Tensor]:
    """Each answer's score, and whether it is right."""
    scores, said = scores_and_answers(logits, multi_label, one_answer)
    return scores[said], multi_hot(labels, logits.shape[1]).bool()[said]


def reliability(scores: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each tenth of the range of scores that has answers: their count, mean score, and share that is right."""
    bins = (scores * _BINS).long().clamp(max=_BINS - 1)
    counts = bins.bincount(minlength=_BINS)
    said, found = (bins.bincount(each.float(), _BINS) / counts for each in (scores, right))
    return counts[counts > 0], said[counts > 0], found[counts > 0]


def calibration_error(scores: Tensor, right: Tensor) -> float:
    """The expected calibration error (ECE): how far, on average, a score is from the share that is right."""
    counts, said, found = reliability(scores, right)
    return float((counts * (said - found).abs()).sum() / max(len(scores), 1))


def threshold_for(precision: float, scores: Tensor, right: Tensor) -> Threshold:
    """The least score at which the answers that reach it are this often right, with one standard error to spare.

    That is Wilson's bound. It takes 19 right answers to show 95 %, and 99 to show 99 %.
    """
    scores, order = scores.sort(descending=True)
    kept, hits = torch.arange(1, len(scores) + 1).double(), right[order].cumsum(0)
    enough = hits - precision * kept > (precision * (1 - precision) * kept).sqrt() - 1e-9
    enough[:-1] &= scores[:-1] > scores[1:]  # a threshold cannot part equal scores
    if not enough.any():
        return Threshold(precision, None, 0, 0)
    least = int(scores[enough].min() * 10_000) / 10_000
    reached = scores >= least
    return Threshold(precision, least, int(reached.sum()), int(right[order][reached].sum()))


def advice(threshold: Threshold, count: int) -> str:
    """A sentence about a threshold that was found among `count` answers."""
    wanted, needed = f"for {threshold.precision:.0%} precision", round(1 / (1 - threshold.precision)) - 1
    if threshold.score is None:
        return f"{wanted}: " + (f"{count} answers are too few to tell" if count < needed else "no threshold is enough")
    kept = f"keeps {threshold.kept / count:.0%} of the answers ({threshold.right:,} of {threshold.kept:,} right)"
    return f"{wanted}: --min-score {threshold.score:g} {kept}"
