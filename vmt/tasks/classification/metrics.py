"""Scores of predictions, for training and for `vmt eval` alike."""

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


def recall(images: Tensor, texts: Tensor, pairs: Tensor, read: Tensor | None = None) -> dict[str, dict[str, float]]:
    """Recall at 1, 5 and 10 both ways. `pairs` (pairs, 2) lists the pictures and texts that belong together.

    A picture counts as found by any of its captions, and a caption by any picture that has it.
    Pictures that were not `read` are left out, with their captions.
    """
    pairs = pairs if read is None else pairs[read[pairs[:, 0]]]
    codes = pairs[:, 0] * len(texts) + pairs[:, 1]
    pictures, captions = pairs[:, 0].unique(), pairs[:, 1].unique()

    def nearest(queries: Tensor, keys: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return torch.cat([(part @ keys.T).topk(min(10, len(keys))).indices for part in queries.split(1024)])

    def at_each(found: Tensor) -> dict[str, float]:
        right = torch.isin(found, codes)
        return {str(top): right[:, :top].any(1).double().mean().item() for top in (1, 5, 10)}

    asked = pairs[:, 1:]
    return {
        "text_to_image": at_each(pictures[nearest(texts, images[pictures])][pairs[:, 1]] * len(texts) + asked),
        "image_to_text": at_each(pictures[:, None] * len(texts) + captions[nearest(images[pictures], texts[captions])]),
    }
