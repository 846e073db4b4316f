"""Making scores mean what they say, and finding the scores above which answers can be trusted."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.tasks.classification.metrics import multi_hot

PRECISIONS = (0.95, 0.99)
_MOST_LOGITS = 2_000_000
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

    Targets are smoothed as by Platt (1999), or a few pictures that are all right would ask for certainty.
    """
    every = 1 + logits.numel() // _MOST_LOGITS
    logits, targets = logits[::every].nan_to_num(), multi_hot(labels[::every], logits.shape[1])
    if multi_label:
        targets = targets.lerp(torch.tensor(0.5), 2 / (targets.numel() + 2))
    else:  # the doubt goes to the nearest rival, as real mistakes do
        rivals = logits.masked_fill(targets.bool(), -torch.inf).argmax(1, keepdim=True)
        targets = targets.lerp(multi_hot(rivals, logits.shape[1]), 1 / (len(logits) + 2))
    criterion = F.binary_cross_entropy_with_logits if multi_label else F.cross_entropy
    temperatures = sorted((2 ** (step / 8) for step in range(-48, 25)), key=lambda each: max(each, 1 / each))
    with torch.autocast("cpu", enabled=False):
        return min(temperatures, key=lambda each: criterion(logits / each, targets).item())


def answers(logits: Tensor, labels: Tensor, multi_label: bool) -> tuple[Tensor, Tensor]:
    """Each answer's score, and whether it is right: a sample's best label or, with several, all that reach a half."""
    truth = multi_hot(labels, logits.shape[1]).bool()
    if multi_label:
        return logits[logits > 0].sigmoid(), truth[logits > 0]
    scores, best = logits.softmax(1).max(1)
    return scores, truth.gather(1, best[:, None])[:, 0]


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
