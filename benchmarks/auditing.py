"""How many planted wrong labels `vmt audit` and cleanlab have among their first 14 %, from the same embeddings.

python -m benchmarks.auditing CLASS_FOLDERS…

A tenth of the labels is changed, with five seeds. cleanlab gets the best of three logistic regressions and
ten nearest neighbours, each cross-validated.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import vmt
from vmt.apps.auditing import DEFAULT_MODEL
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.tasks.classification.audit import label_doubts

PEERS = [*(LogisticRegression(alpha=alpha, max_iter=500) for alpha in (1, 0.1, 0.01)), KNeighborsClassifier(10)]


def found(vectors: torch.Tensor, truth: np.ndarray, seed: int) -> list[float]:
    """The share that vmt finds, and then that of each of cleanlab's models."""
    draws, classes, labels = np.random.default_rng(seed), truth.max() + 1, truth.copy()
    wrong = draws.permutation(len(truth))[: len(truth) // 10]
    labels[wrong] = (labels[wrong] + draws.integers(1, classes, len(wrong))) % classes
    orders = [label_doubts(vectors, torch.from_numpy(labels)[:, None], classes)[0].argsort(descending=True).numpy()]
    for peer in PEERS:
        predicted = cross_val_predict(peer, vectors.numpy(), labels, method="predict_proba")
        orders.append(get_label_quality_scores(labels, predicted).argsort())
    return [float(np.isin(wrong, order[: round(0.14 * len(truth))]).mean()) for order in orders]


if __name__ == "__main__":
    model = vmt.load(DEFAULT_MODEL)
    model.update_card(image=model.processor.image.squeezed())
    for folder in sys.argv[1:]:
        data = read_split(Path(folder), Labelled)
        embeddings = vmt.Embedder(model).images(data.inputs)
        shares = np.array([found(embeddings, data.labels[:, 0], seed) for seed in range(100, 105)])
        ours, theirs = shares[:, 0], shares[:, 1:].mean(0).max()
        print(f"{folder}: vmt {ours.mean():.1%} (at least {ours.min():.0%}), cleanlab {theirs:.1%}")
