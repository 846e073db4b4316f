"""Likely wrong labels, outliers and near copies, found from a data set's embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.tasks.classification.ridge import Ridge

_WRONG_SHARE = 0.1
"""The share of labels that is taken to be wrong before any is looked at."""
_ROUNDS = 3
_NEIGHBOURS, _BLOCK, _MOST_COMPARED = 3, 1024, 50_000


def label_doubts(vectors: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """For each sample, the chance that its labels are wrong, and the class that is most in question.

    With one label a sample, that is the likeliest class. With several, it is the one to add or to remove. Each round
    trusts the labels as far as the last one did, so that wrong labels stop vouching for each other.
    """
    ridge, trust = Ridge(vectors, labels, classes), torch.ones(len(vectors))
    judge = _judge_each if labels.shape[1] > 1 else _judge_one
    some = torch.arange(0, len(vectors), len(vectors) // 2000 + 1)
    for _ in range(_ROUNDS):
        ridge.fit(trust)
        predicted, given = ridge.left_out(some), ridge.targets(some)
        scale = max(torch.logspace(0, 1.6, 25), key=lambda each: judge(predicted, given, each)[2].item())
        judged = [judge(ridge.left_out(rows), ridge.targets(rows), scale)[:2] for rows in ridge.blocks]
        doubts, suggested = map(torch.cat, zip(*judged, strict=True))
        trust = (1 - doubts).clamp(min=0.02)
    return doubts, suggested


def _judge_one(predicted: Tensor, given: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The doubts, the classes in question, and the log-likelihood of the given labels."""
    agreement = ((predicted * scale).softmax(1) * given).sum(1)
    right, wrong = (1 - _WRONG_SHARE) * agreement, _WRONG_SHARE * (1 - agreement) / (given.shape[1] - 1)
    return wrong / (right + wrong), predicted.argmax(1), (right + wrong).log().sum()


def _judge_each(predicted: Tensor, given: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    agreement, flipped = ((predicted - 0.5) * (2 * given - 1) * scale).sigmoid(), _WRONG_SHARE / given.shape[1]
    right, wrong = (1 - flipped) * agreement, flipped * (1 - agreement)
    doubts, questioned = (wrong / (right + wrong)).max(1)
    return doubts, questioned, (right + wrong).log().sum()


def strangeness(vectors: Tensor) -> Tensor:
    """How much further each is from its nearest neighbours than is usual, in robust standard deviations."""
    step = len(vectors) // _MOST_COMPARED + 1
    others, count = vectors[::step], min(_NEIGHBOURS + 1, len(vectors[::step]))
    nearest = torch.cat([(block @ others.T).topk(count).values for block in vectors.split(_BLOCK)])
    # The first is, as a rule, the picture itself. The logarithm spreads out the cosines that crowd near zero.
    distances = -nearest[:, 1:].mean(1).clamp(min=0.01).log()
    # From the upper half alone, as copies crowd the lower.
    middle, upper = distances.quantile(torch.tensor([0.5, 0.84]))
    return F.relu(distances - middle) / (upper - middle).clamp(min=1e-3)
