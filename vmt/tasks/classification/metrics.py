"""Scores of a classifier, for training and for `vmt eval` alike."""

import numpy as np
import torch
from torch import Tensor


def multi_hot(labels: Tensor, classes: int) -> Tensor:
    """(batch, most labels), padded with -1, to (batch, classes) of zeros and ones."""
    return torch.zeros(len(labels), classes + 1, device=labels.device).scatter_(1, labels.long() + 1, 1.0)[:, 1:]


def accuracy(best: Tensor, labels: Tensor) -> dict[str, float]:
    """From each sample's five best classes. Any of a sample's labels counts, and one that has none is passed over."""
    right = (best[:, :, None] == labels[:, None, :]).any(-1).cpu()[(labels >= 0).any(1).cpu()]
    return {"top1": right[:, 0].double().mean().item(), "top5": right.any(-1).double().mean().item()}


def mean_recall(predicted: Tensor, truth: Tensor) -> float:
    """Accuracy with every class that is present weighted alike."""
    counts = truth.bincount()
    right = truth[predicted == truth].bincount(minlength=len(counts))
    return (right / counts)[counts > 0].mean().item()


def mean_average_precision(scores: Tensor, labels: Tensor) -> float:
    from sklearn.metrics import average_precision_score

    truth = multi_hot(labels, scores.shape[1]).numpy()
    present = np.flatnonzero(truth.any(0))
    return float(np.mean([average_precision_score(truth[:, each], scores[:, each].numpy()) for each in present]))
